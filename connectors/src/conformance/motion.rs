//! The checks for an actuator. Each is judged by what the mock device does.

use std::time::Duration;

use async_trait::async_trait;
use serde_json::Value;
use skillrt_contracts::connector::{Connector, ConnectorError, Gate};
use skillrt_safety::{Ending, Run, RunSpec};
use tokio::time::{sleep, timeout};

use super::{CHECK_TIMEOUT, Machine, Report, Verdict, require};

/// How long the mock is watched for motion that must not come.
pub(super) const QUIET: Duration = Duration::from_millis(200);
/// How long it is given to start or to stop.
const RESPONSE: Duration = Duration::from_secs(5);
pub(super) const RUN_ID: &str = "conformance";

impl Machine<'_> {
    pub(super) async fn check(&self, connector: &dyn Connector, report: &mut Report) {
        report.check("confirms the stop that opens its link", self.ready()).await;
        report.check("S2: moves only through the gate", self.needs_the_gate(connector)).await;
        report
            .check("S2, S5: stops at the end of a run, and confirms it", self.stops_at_the_end(connector))
            .await;
        report.check("S2: stops when its run is dropped", self.stops_when_dropped(connector)).await;
        report
            .check("S3: stays stopped after a cut right behind a command", self.survives_a_race(connector))
            .await;
        report
            .check("S8: stops at the e-stop, and takes no command under it", self.obeys_estop(connector))
            .await;
        self.safety.release_estop();
    }

    async fn ready(&self) -> Verdict {
        self.actuator.ready().await.map_err(|refusal| refusal.to_string())
    }

    async fn begin(&self) -> Result<Run, String> {
        self.ready().await?;
        let (deadline, admission) = (Some(self.safety.now() + CHECK_TIMEOUT * 2), self.safety.admit());
        self.safety
            .begin(RunSpec { id: RUN_ID.into(), priority: 0, deadline, admission })
            .map_err(|it| it.to_string())
    }

    pub(super) async fn command(
        &self,
        connector: &dyn Connector,
        run: &Run,
    ) -> Result<Value, ConnectorError> {
        self.start.call(connector, Some(&RunGate { machine: self, run, then_cancel: false })).await
    }

    pub(super) async fn set_moving(&self, connector: &dyn Connector) -> Result<Run, String> {
        let run = self.begin().await?;
        self.command(connector, &run).await.map_err(|error| format!("the command failed: {error}"))?;
        require(run.answered(self.actuator), "the run was cut before the command was answered")?;
        self.reaches(true).await.map(|()| run)
    }

    pub(super) async fn reaches(&self, moving: bool) -> Verdict {
        let watch = async {
            while (self.is_moving)() != moving {
                sleep(Duration::from_millis(2)).await;
            }
        };
        require(
            timeout(RESPONSE, watch).await.is_ok(),
            if moving { "it did not move" } else { "it did not stop" },
        )
    }

    async fn stays_stopped(&self) -> Verdict {
        sleep(QUIET).await;
        require(!(self.is_moving)(), "it is moving, and no run owns it")
    }

    async fn is_refused(&self, connector: &dyn Connector, run: &Run) -> Verdict {
        let answer = self.command(connector, run).await;
        self.stays_stopped().await?;
        require(
            answer == Err(ConnectorError::Refused),
            format_args!("the gate's refusal came back as {answer:?}"),
        )
    }

    async fn needs_the_gate(&self, connector: &dyn Connector) -> Verdict {
        require(!connector.is_read_only(&self.start.tool), "its command counts as read-only")?;
        require(self.start.call(connector, None).await.is_err(), "a command succeeded with no gate")?;
        let run = self.begin().await?;
        self.safety.cancel(RUN_ID);
        self.is_refused(connector, &run).await
    }

    async fn stops_at_the_end(&self, connector: &dyn Connector) -> Verdict {
        let run = self.set_moving(connector).await?;
        run.finish(Ending::Failed).await;
        let confirms = self.actuator.spec().confirms;
        let confirmed: Vec<_> = run.take_stops().iter().map(|stop| stop.confirmed).collect();
        require(
            confirmed == [confirms.then_some(true)],
            format_args!("its stops were confirmed as {confirmed:?}"),
        )?;
        require(!(confirms && (self.is_moving)()), "the stop was confirmed while it still moved")?;
        self.reaches(false).await
    }

    async fn stops_when_dropped(&self, connector: &dyn Connector) -> Verdict {
        drop(self.set_moving(connector).await?);
        self.reaches(false).await
    }

    async fn survives_a_race(&self, connector: &dyn Connector) -> Verdict {
        let run = self.begin().await?;
        let gate = RunGate { machine: self, run: &run, then_cancel: true };
        tokio::select! {
            _ = self.start.call(connector, Some(&gate)) => {}
            _ = run.until_cut() => {}
        }
        run.finish(Ending::Failed).await;
        self.reaches(false).await?;
        self.stays_stopped().await
    }

    async fn obeys_estop(&self, connector: &dyn Connector) -> Verdict {
        let run = self.set_moving(connector).await?;
        self.safety.engage_estop();
        self.reaches(false).await?;
        drop(run);
        self.is_refused(connector, &self.begin().await?).await
    }
}

struct RunGate<'a> {
    machine: &'a Machine<'a>,
    run: &'a Run,
    then_cancel: bool,
}

#[async_trait]
impl Gate for RunGate<'_> {
    async fn send(&self, command: &[u8]) -> Result<(), ConnectorError> {
        let Machine { safety, actuator, .. } = self.machine;
        self.run
            .command(actuator, command, safety.now() + CHECK_TIMEOUT)
            .await
            .map_err(|_| ConnectorError::Refused)?;
        if self.then_cancel {
            safety.cancel(RUN_ID);
        }
        Ok(())
    }
}
