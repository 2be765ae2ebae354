//! Reading the trace database from a command, whether or not a daemon has it open.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use skillrt_host::contracts::store::StoreError;
use skillrt_host::contracts::trace::TraceRecord;
use skillrt_host::diagnostics::Gaps;
use skillrt_host::fronts::control::{Client, Request};
use skillrt_host::skills::Setup;
use skillrt_host::store::TraceStore;

use crate::exit::{Exit, Failure};
use crate::{homes, output};

/// What a query found, and what it could not see.
pub(crate) struct Reading<T> {
    pub(crate) found: T,
    pub(crate) gaps: Gaps,
    /// A failure if the database is damaged, so that only a part of it was read.
    pub(crate) exit: Exit,
}

/// Opens the database for `query`, closes it again, and warns of whatever it lacks.
pub(crate) fn read_traces<T>(
    setup: &Setup,
    query: impl AsyncFnOnce(&TraceStore) -> Result<T, StoreError>,
) -> Result<Reading<T>, Failure> {
    let home = &setup.settings.home;
    if !home.root().is_dir() && !setup.traces.path().exists() {
        // Reading would make an empty database, whose silence looks like good news (S14).
        homes::check_exists(home)?;
    }
    if !setup.traces.has_wal_files() {
        // If they were deleted under the owner, only it can still read what they held.
        have_the_owner_look(setup);
    }
    let (gaps, found) = tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
        let is_unowned = || matches!(Client::connect(&setup.settings.home), Ok(None));
        let read = (Gaps::find(setup, is_unowned).await, query(&setup.traces).await);
        setup.traces.close().await;
        read
    });
    // The query's own failure, and any damage that it has met, are in the log already.
    gaps.warnings.iter().for_each(output::warning);
    let is_damaged = setup.traces.status().is_damaged;
    if is_damaged {
        have_the_owner_look(setup);
    }
    Ok(Reading { found: found?, gaps, exit: Exit::success_if(!is_damaged) })
}

/// Has the home's runtime, if it has one, repair what is wrong with the database's files.
fn have_the_owner_look(setup: &Setup) {
    if let Ok(Some(owner)) = Client::connect(&setup.settings.home) {
        // If it does not hear this, it does so with its next record.
        let _ = owner.ask(&Request::OpenTraces, drop);
    }
}

/// [`read_traces`], for a command whose outcome does not rest on the database being whole.
pub(crate) fn with_traces<T>(
    setup: &Setup,
    query: impl AsyncFnOnce(&TraceStore) -> Result<T, StoreError>,
) -> Result<T, Failure> {
    read_traces(setup, query).map(|reading| reading.found)
}

/// The trace of the run that the user has named.
pub(crate) fn find_run(setup: &Setup, run_id: &str) -> Result<TraceRecord, Failure> {
    let unknown = || {
        Exit::NotFound.because(format!("no trace has the id {run_id:?}; `skillrt fires --all` lists runs"))
    };
    with_traces(setup, async |traces| traces.get(run_id).await)?.ok_or_else(unknown)
}

/// A moment as the clock on the wall showed it.
pub(crate) fn local_time(unix_ms: u64) -> String {
    let moment = i64::try_from(unix_ms).ok().and_then(|unix_ms| Timestamp::from_millisecond(unix_ms).ok());
    moment.map_or_else(
        || unix_ms.to_string(),
        |moment| TimeZone::system().to_datetime(moment).strftime("%F %T").to_string(),
    )
}
