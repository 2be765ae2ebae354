//! The checks for every connector.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde_json::{Value, json};
use skillrt_contracts::connector::ConnectorError;
use tokio::time::{sleep, timeout};

use super::{Example, Kit, Report, Verdict, require};

const UNKNOWN_TOOL: &str = "no_tool_has_this_name";
const CALLS_AT_ONCE: usize = 16;
/// Long enough for a request to leave, and far short of the slow example's time.
pub(super) const ABANDON_AFTER: Duration = Duration::from_millis(100);

impl Kit<'_> {
    pub(super) async fn check_calls(&self, report: &mut Report) {
        report.check("opens, and opens again", self.opens()).await;
        report.check("describes its tools", self.describes_tools()).await;
        report.check("refuses an unknown tool", self.survives(&Example::new(UNKNOWN_TOOL, json!({})))).await;
        if !self.answers.is_empty() {
            report.check("answers", self.answers_in_turn()).await;
            report.check("gives each of several calls its own answer", self.answers_at_once()).await;
        }
        for failure in &self.failures {
            report.check("reports a refusal, and carries on", self.survives(failure)).await;
        }
        if let Some(slow) = &self.slow {
            report.check("hands an abandoned call's answer to no other", self.abandons(slow)).await;
        }
    }

    async fn opens(&self) -> Verdict {
        for _ in 0..2 {
            self.connector.open().await.map_err(|error| error.to_string())?;
        }
        Ok(())
    }

    async fn describes_tools(&self) -> Verdict {
        let tools = self.connector.tools().await.map_err(|error| error.to_string())?;
        let mut names = HashSet::new();
        for tool in &tools {
            let name = &tool.name;
            require(
                !name.is_empty() && names.insert(name),
                format_args!("the name {name:?} is empty or repeated"),
            )?;
            let is_object = tool.input_schema.as_ref().is_none_or(Value::is_object);
            require(is_object, format_args!("the schema of `{name}` is not an object"))?;
            let agrees = tool.read_only == self.connector.is_read_only(name);
            require(agrees, format_args!("`tools` and `is_read_only` disagree about `{name}`"))?;
        }
        let start = self.machine.iter().map(|machine| &machine.start);
        for Example { tool, .. } in self.answers.iter().map(|(example, _)| example).chain(start) {
            require(names.contains(tool), format_args!("`{tool}` is not listed"))?;
        }
        require(!self.connector.is_read_only(UNKNOWN_TOOL), "an unknown tool counts as read-only")
    }

    pub(super) async fn answers_one(&self, (example, wanted): &(Example, Value)) -> Verdict {
        let answer = example.call(self.connector, None).await;
        require(
            answer.as_ref() == Ok(wanted),
            format_args!("`{}` gave {answer:?}, not {wanted}", example.tool),
        )
    }

    pub(super) async fn answers_in_turn(&self) -> Verdict {
        for pair in &self.answers {
            self.answers_one(pair).await?;
        }
        Ok(())
    }

    async fn answers_at_once(&self) -> Verdict {
        let calls = self.answers.iter().cycle().take(CALLS_AT_ONCE).map(|pair| self.answers_one(pair));
        try_join_all(calls).await.map(drop)
    }

    async fn survives(&self, failure: &Example) -> Verdict {
        match failure.call(self.connector, None).await {
            Err(ConnectorError::Invalid(cause) | ConnectorError::Rejected(cause)) if !cause.is_empty() => {
                self.answers_in_turn().await
            }
            other => Err(format!("`{}` gave {other:?}, not Invalid or Rejected with a cause", failure.tool)),
        }
    }

    async fn abandons(&self, slow: &Example) -> Verdict {
        if let Ok(answer) = timeout(ABANDON_AFTER, slow.call(self.connector, None)).await {
            return Err(format!("`{}` gave {answer:?} too soon to be abandoned", slow.tool));
        }
        // Once while the late answer is on its way, and once after it has come.
        self.answers_in_turn().await?;
        sleep(ABANDON_AFTER * 6).await;
        self.answers_in_turn().await
    }
}
