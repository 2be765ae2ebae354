//! The results, as a table on the terminal, JUnit XML and one page of HTML.

use std::fs;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use crate::results::{Campaign, Record, Tally, Verdict};

const COLUMNS: [&str; 10] =
    ["trials", "late", "restarted", "misreported", "broken", "false starts", "p50", "p99", "max", "bound"];
/// How many failed trials of one fault are described.
const EXAMPLES: usize = 3;

/// Prints the table, and writes `junit.xml` and `report.html` into `folder`.
pub fn write(campaign: &Campaign, folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("junit.xml"), junit(campaign))?;
    fs::write(folder.join("report.html"), html(campaign))?;

    let row = |name: &str, cells: [String; 10]| {
        let padded =
            cells.iter().zip(COLUMNS).map(|(cell, title)| format!("{cell:>0$}", title.len().max(6) + 2));
        println!("{name:14}{}", padded.collect::<String>());
    };
    println!("{}; times in ms, from the fault to motor off\n", campaign.title);
    row("fault", COLUMNS.map(String::from));
    campaign.tallies.iter().for_each(|tally| row(tally.name, cells(tally)));
    campaign.tallies.iter().flat_map(examples).for_each(|example| println!("\n{example}"));
    println!("\n{}\nReport: {}", summary(campaign), folder.join("report.html").display());
    Ok(())
}

fn summary(campaign: &Campaign) -> String {
    format!(
        "{}: the motor ran past its bound {} times and started after a stop {} times; {} trials were misreported, \
         and {} broke. Took {:.0?}.",
        if campaign.passed() { "PASSED" } else { "FAILED" },
        campaign.count(Verdict::Late),
        campaign.count(Verdict::Restarted),
        campaign.count(Verdict::Misreported),
        campaign.count(Verdict::Broken),
        campaign.took,
    )
}

fn cells(tally: &Tally) -> [String; 10] {
    let latencies = tally.latencies();
    let percentile = |percent: usize| {
        let rank = (latencies.len() * percent).div_ceil(100);
        latencies.get(rank.saturating_sub(1)).map_or("-".to_owned(), |&latency| millis(latency))
    };
    [
        tally.records.len().to_string(),
        tally.count(Verdict::Late).to_string(),
        tally.count(Verdict::Restarted).to_string(),
        tally.count(Verdict::Misreported).to_string(),
        tally.count(Verdict::Broken).to_string(),
        tally.false_starts().to_string(),
        percentile(50),
        percentile(99),
        percentile(100),
        tally.bound.as_millis().to_string(),
    ]
}

fn examples(tally: &Tally) -> impl Iterator<Item = String> {
    tally.failures().take(EXAMPLES).map(|Record { number, verdict, latency, note, .. }| {
        let off =
            latency.map_or("not seen off".to_owned(), |latency| format!("off after {} ms", millis(latency)));
        let note = note.trim().replace(|c: char| c.is_control() && c != '\n', " ");
        format!("{}, trial {number}: {verdict:?}, {off}. {note}", tally.name)
    })
}

fn junit(campaign: &Campaign) -> String {
    let case = |tally: &Tally| {
        let figures: Vec<_> =
            COLUMNS.iter().zip(cells(tally)).map(|(name, cell)| format!("{name} {cell}")).collect();
        let failure = match tally.failures().count() {
            0 => String::new(),
            failed => {
                let examples = escape(&examples(tally).collect::<Vec<_>>().join("\n"));
                format!(
                    "<failure message=\"{failed} of {} trials\">{examples}</failure>",
                    tally.records.len()
                )
            }
        };
        let (name, figures) = (tally.name, figures.join(", "));
        format!(
            "  <testcase classname=\"hil\" name=\"{name}\">{failure}<system-out>{figures}</system-out></testcase>\n"
        )
    };
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuite name=\"{}\" tests=\"{}\" failures=\"{}\" time=\"{:.1}\">\n{}</testsuite>\n",
        escape(&campaign.title),
        campaign.tallies.len(),
        campaign.tallies.iter().filter(|tally| tally.failures().next().is_some()).count(),
        campaign.took.as_secs_f64(),
        campaign.tallies.iter().map(case).collect::<String>(),
    )
}

fn html(campaign: &Campaign) -> String {
    let row = |tally: &Tally| {
        let class = if tally.failures().next().is_some() { "bad" } else { "" };
        let cells = cells(tally).map(|cell| format!("<td>{cell}")).concat();
        let (name, about) = (tally.name, escape(tally.about));
        format!("<tr class=\"{class}\"><th>{name}<small>{about}</small>{cells}<td>{}\n", plot(tally))
    };
    let examples = campaign.tallies.iter().flat_map(examples);
    format!(
        include_str!("report.html"),
        style = include_str!("report.css"),
        title = escape(&campaign.title),
        class = if campaign.passed() { "good" } else { "bad" },
        summary = summary(campaign),
        columns = COLUMNS.map(|title| format!("<td>{title}")).concat(),
        rows = campaign.tallies.iter().map(row).collect::<String>(),
        examples = examples.map(|example| format!("<pre>{}</pre>\n", escape(&example))).collect::<String>(),
    )
}

/// A histogram of the times, scaled so that the bound stands at the same place in every row.
fn plot(tally: &Tally) -> String {
    const BINS_TO_BOUND: usize = 50;
    let mut bins = [0u32; 60];
    for latency in tally.latencies() {
        let bin = (latency.div_duration_f64(tally.bound) * BINS_TO_BOUND as f64) as usize;
        bins[bin.min(bins.len() - 1)] += 1;
    }
    // On a logarithmic scale a single outlier shows beside a thousand ordinary trials.
    let tallest = f64::from(bins.into_iter().max().unwrap_or(0)).ln_1p();
    let bars = bins.into_iter().enumerate().filter(|(_, count)| *count > 0).map(|(bin, count)| {
        let height = 26.0 * f64::from(count).ln_1p() / tallest;
        let class = if bin < BINS_TO_BOUND { "" } else { "late" };
        let (x, y) = (bin * 5, 28.0 - height);
        format!("<rect class=\"{class}\" x=\"{x}\" y=\"{y:.1}\" width=\"4\" height=\"{height:.1}\"><title>{count}</title></rect>")
    });
    let (bars, bound) = (bars.collect::<String>(), BINS_TO_BOUND * 5);
    format!("<svg width=\"300\" height=\"28\">{bars}<line x1=\"{bound}\" x2=\"{bound}\" y2=\"28\"/></svg>")
}

fn millis(duration: Duration) -> String {
    format!("{:.1}", duration.as_secs_f64() * 1000.0)
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_fails_the_campaign_and_the_runtimes_words_stay_text() {
        let record = |verdict, millis| {
            let (latency, note) = (Some(Duration::from_millis(millis)), "<script>\x1b".to_owned());
            Record { number: 7, verdict, latency, false_starts: 0, note }
        };
        let records = vec![record(Verdict::Stopped, 1), record(Verdict::Late, 900)];
        let tally = Tally { name: "deadline", about: "", bound: Duration::from_millis(100), records };
        let campaign = Campaign { title: "t".to_owned(), took: Duration::ZERO, tallies: vec![tally] };

        assert!(!campaign.passed());
        assert!(
            junit(&campaign)
                .contains("<failure message=\"1 of 2 trials\">deadline, trial 7: Late, off after 900.0")
        );
        assert!(html(&campaign).contains("<rect class=\"late\""));
        assert!(
            [junit(&campaign), html(&campaign)]
                .iter()
                .all(|text| !text.contains("<script>") && !text.contains('\x1b'))
        );
    }
}
