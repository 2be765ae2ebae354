//! The checks in which the mock misbehaves, as real devices and links do.

use std::time::Duration;

use skillrt_safety::{ActuatorState, Cut, Ending, Run};
use tokio::time::{sleep, timeout};

use super::calls::ABANDON_AFTER;
use super::motion::{QUIET, RUN_ID};
use super::{Kit, Machine, Report, Verdict, require};

/// How long a connector gets to notice silence or a fault.
const NOTICE: Duration = Duration::from_secs(10);
const READY_CHECK: Duration = Duration::from_millis(5);

/// An order from the kit to the mock. Orders add up, and last until [`Misbehaviour::None`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misbehaviour {
    /// Send the replies that are held, carry out the requests that are held, clear the fault, and behave from now on.
    None,
    /// Carry out the next request, and never answer it.
    LoseReply,
    /// Send each reply twice.
    RepeatReplies,
    /// Carry out each request, and hold its reply.
    HoldReplies,
    /// Hold each request, stops included, without carrying it out.
    HoldRequests,
    /// Send the replies that are held, and go on holding the requests.
    ReleaseReplies,
    /// Carry out each request, and never answer it.
    FallSilent,
    /// Announce a fault, in the way that the connector's entry describes.
    AnnounceFault,
}

pub(super) type Hook<'a> = &'a (dyn Fn(Misbehaviour) + Sync);

/// A mock that takes orders, and the kit that gives them.
pub(super) struct Mock<'a> {
    pub kit: &'a Kit<'a>,
    pub order: Hook<'a>,
}

impl Mock<'_> {
    pub(super) async fn check_reads(&self, report: &mut Report) {
        if self.kit.answers.len() >= 2 {
            self.check(report, "a read whose reply is lost still gives its answer", self.lost_reply()).await;
            self.check(report, "a late reply answers no later call", self.late_reply()).await;
            self.check(report, "a spare reply answers no later call", self.spare_reply()).await;
        }
    }

    pub(super) async fn check_motion(&self, machine: &Machine<'_>, report: &mut Report) {
        let spec = machine.actuator.spec();
        if spec.confirms {
            self.check(report, "S5: a late reply confirms no later stop", self.late_reply_and_stop(machine))
                .await;
            self.check(
                report,
                "S5: a spare reply confirms no later stop",
                self.spare_reply_and_stop(machine),
            )
            .await;
        }
        if spec.keepalive.is_some() {
            let silence =
                self.is_cut_by(machine, Misbehaviour::FallSilent, Cut::LinkLost(machine.actuator.id()));
            self.check(report, "S6: silence while armed cuts the run, and stops it", silence).await;
        }
        let fault =
            self.is_cut_by(machine, Misbehaviour::AnnounceFault, Cut::DeviceFault(machine.actuator.id()));
        self.check(report, "a fault cuts the run, and stops it", fault).await;
    }

    /// The connector must also be fit for use again once the mock behaves.
    async fn check(&self, report: &mut Report, name: &'static str, check: impl Future<Output = Verdict>) {
        let recovered = async {
            let verdict = check.await;
            (self.order)(Misbehaviour::None);
            while !self.is_ready().await {
                sleep(READY_CHECK).await;
            }
            verdict
        };
        report.check(name, recovered).await;
        // The check may have hung.
        (self.order)(Misbehaviour::None);
    }

    async fn is_ready(&self) -> bool {
        self.kit.machine.as_ref().is_none_or(|machine| machine.actuator.state() == ActuatorState::Idle)
            && self.kit.connector.open().await.is_ok()
    }

    async fn lost_reply(&self) -> Verdict {
        (self.order)(Misbehaviour::LoseReply);
        self.kit.answers_in_turn().await
    }

    async fn late_reply(&self) -> Verdict {
        let [(first, _), second] = [&self.kit.answers[0], &self.kit.answers[1]];
        (self.order)(Misbehaviour::HoldReplies);
        _ = timeout(ABANDON_AFTER, first.call(self.kit.connector, None)).await;
        let release = async {
            sleep(ABANDON_AFTER).await;
            (self.order)(Misbehaviour::None);
        };
        tokio::join!(self.kit.answers_one(second), release).0?;
        self.settled_answers().await
    }

    async fn spare_reply(&self) -> Verdict {
        (self.order)(Misbehaviour::RepeatReplies);
        self.settled_answers().await
    }

    /// A copy that comes after the next request has left cannot be told from its reply, so each is given time to come.
    async fn settled_answers(&self) -> Verdict {
        for pair in &self.kit.answers {
            self.kit.answers_one(pair).await?;
            sleep(QUIET).await;
        }
        Ok(())
    }

    async fn late_reply_and_stop(&self, machine: &Machine<'_>) -> Verdict {
        let run = machine.set_moving(self.kit.connector).await?;
        (self.order)(Misbehaviour::HoldReplies);
        _ = timeout(ABANDON_AFTER, machine.command(self.kit.connector, &run)).await;
        self.awaits_its_own_answer(machine, run).await
    }

    async fn spare_reply_and_stop(&self, machine: &Machine<'_>) -> Verdict {
        (self.order)(Misbehaviour::RepeatReplies);
        let run = machine.set_moving(self.kit.connector).await?;
        sleep(QUIET).await;
        (self.order)(Misbehaviour::None);
        self.awaits_its_own_answer(machine, run).await
    }

    /// Cuts the run while the mock takes up no request, so that nothing which it sends can be the stop's answer.
    async fn awaits_its_own_answer(&self, machine: &Machine<'_>, run: Run) -> Verdict {
        (self.order)(Misbehaviour::HoldRequests);
        machine.safety.cancel(RUN_ID);
        sleep(ABANDON_AFTER).await;
        (self.order)(Misbehaviour::ReleaseReplies);
        sleep(QUIET).await;
        let is_misled = machine.actuator.state() == ActuatorState::Idle && (machine.is_moving)();
        require(!is_misled, "the stop was confirmed before the mock had carried it out")?;
        (self.order)(Misbehaviour::None);
        run.finish(Ending::Failed).await;
        machine.reaches(false).await
    }

    /// A device that has stopped by itself over it may say that instead.
    async fn is_cut_by(&self, machine: &Machine<'_>, misbehaviour: Misbehaviour, wanted: Cut) -> Verdict {
        let run = machine.set_moving(self.kit.connector).await?;
        (self.order)(misbehaviour);
        let cut = timeout(NOTICE, run.until_cut()).await.map_err(|_| "the run went on")?;
        let is_right = [wanted, Cut::DeviceStopped(machine.actuator.id())].contains(&cut);
        require(is_right, format_args!("the run was cut as {cut:?}"))?;
        machine.reaches(false).await
    }
}
