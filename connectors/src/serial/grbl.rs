//! `"dialect": "grbl"`: gives every status report the machine position, in millimetres.
//!
//! Grbl's settings may make it report the work position, or inches. The work offset is then in only some reports.

const MM_PER_INCH: f64 = 25.4;
/// Nothing else says which unit a report is in: millimetres have three decimals.
const INCH_DECIMALS: usize = 4;
/// After its banner, Grbl gives the offset in the first report, and grblHAL in the second, unless it is set not to.
const MOST_REPORTS_WITHHELD: u8 = 2;

/// What one connection has learnt from its reports since the last banner.
#[derive(Default)]
pub(super) struct Reports {
    work_offset: Option<Vec<f64>>,
    withheld: u8,
}

impl Reports {
    /// Returns the line to be matched in place of `line`, or `None` for a report whose offset is yet to come.
    pub(super) fn translate(&mut self, line: &str) -> Option<String> {
        // A reset clears a part of the offset.
        if line.starts_with("Grbl") {
            *self = Self::default();
        }
        let Some(report) = line.strip_prefix('<').and_then(|rest| rest.strip_suffix('>')) else {
            return Some(line.to_owned());
        };
        let mut fields: Vec<&str> = report.split('|').collect();
        if let Some(offset) = fields.iter().find_map(|field| field.strip_prefix("WCO:")) {
            self.work_offset = millimetres(offset);
        }
        let position = match (fields.get(1).and_then(|field| field.split_once(':')), &self.work_offset) {
            (Some(("MPos", axes)), _) => millimetres(axes),
            (Some(("WPos", axes)), Some(offset)) => millimetres(axes)
                .map(|axes| axes.iter().zip(offset).map(|(axis, offset)| axis + offset).collect()),
            (Some(("WPos", _)), None) if self.withheld < MOST_REPORTS_WITHHELD => {
                self.withheld += 1;
                return None;
            }
            _ => return Some(line.to_owned()),
        };
        // Adding zero turns -0 into 0. A report whose numbers are garbled is as good as lost.
        let axes = position?.into_iter().map(|mm| format!("{:.3}", (mm * 1000.0).round() / 1000.0 + 0.0));
        let position = format!("MPos:{}", axes.collect::<Vec<_>>().join(","));
        fields[1] = &position;
        Some(format!("<{}>", fields.join("|")))
    }
}

fn millimetres(axes: &str) -> Option<Vec<f64>> {
    let axis = |text: &str| {
        let is_in_inches = text.split_once('.')?.1.len() == INCH_DECIMALS;
        Some(text.parse::<f64>().ok()? * if is_in_inches { MM_PER_INCH } else { 1.0 })
    };
    axes.split(',').map(axis).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn translated<const N: usize>(lines: [&str; N]) -> [String; N] {
        let mut reports = Reports::default();
        lines.map(|line| reports.translate(line).unwrap_or_default())
    }

    #[test]
    fn other_lines_and_reports_in_the_machines_millimetres_stay_as_they_are() {
        let lines =
            ["ok", "<>", "<Idle>", "<Hold:0|MPos:-1.250,0.000,3.000,90.000|FS:0,0|WCO:4.000,0.000,0.000>"];
        assert_eq!(translated(lines), lines);
    }

    #[test]
    fn the_last_offset_is_added_to_a_work_position() {
        let lines = [
            "<Idle|WPos:-4.000,1.000,0.000|WCO:4.000,0.000,-2.000>",
            "<Run|WPos:-3.500,1.000,0.000|FS:100,0>",
            "<Idle|WPos:0.0000,-0.0000,1.0000|WCO:0.5000,0.0000,0.0000>",
        ];
        let expected = [
            "<Idle|MPos:0.000,1.000,-2.000|WCO:4.000,0.000,-2.000>",
            "<Run|MPos:0.500,1.000,-2.000|FS:100,0>",
            "<Idle|MPos:12.700,0.000,25.400|WCO:0.5000,0.0000,0.0000>",
        ];
        assert_eq!(translated(lines), expected);
    }

    #[test]
    fn s14_a_work_position_is_never_passed_off_as_the_machines() {
        let report = "<Idle|WPos:-4.000,0.000,0.000>";
        assert_eq!(translated([report; 3]), ["", "", report]);
        let with_offset = "<Idle|WPos:-4.000,0.000,0.000|WCO:4.000,0.000,0.000>";
        assert_eq!(translated([with_offset, "Grbl 1.1h ['$' for help]", report])[2], "");
        assert_eq!(
            translated(["<Idle|WPos:1.000,0.000,0.000|WCO:4.0x0,0.000,0.000>", "<Idle|MPos:1..0,2>"]),
            ["", ""]
        );
    }
}
