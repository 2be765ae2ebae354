use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use futures_util::FutureExt;
use serde_json::json;
use skillrt_contracts::connector::{Call, ToolSpec};
use tokio::time::sleep;

use super::*;

/// `level` is polled, takes 5 ms, and gives how often it has been asked. `door` is pushed, and `drive` is a command.
#[derive(Default)]
struct Sensor {
    asked: AtomicU32,
    is_unplugged: AtomicBool,
}

#[async_trait]
impl Connector for Sensor {
    fn class(&self) -> &str {
        "Sensor"
    }

    async fn tools(&self) -> Result<Vec<ToolSpec>, ConnectorError> {
        Ok(Vec::new())
    }

    fn is_read_only(&self, tool: &str) -> bool {
        tool != "drive"
    }

    fn max_blind(&self, tool: &str) -> Option<Duration> {
        (tool != "door").then_some(ms(500))
    }

    async fn call(&self, _: Call<'_>) -> Result<Value, ConnectorError> {
        unreachable!("subscribers only poll")
    }
}

#[async_trait]
impl Readable for Sensor {
    fn reader(&self) -> Handle {
        Handle::current()
    }

    async fn connected(&self) -> Result<(), ConnectorError> {
        Ok(())
    }

    async fn poll(&self, _: &str) -> Result<Value, ConnectorError> {
        let count = self.asked.fetch_add(1, SeqCst) + 1;
        if self.is_unplugged.load(SeqCst) {
            return Err(ConnectorError::Unavailable("unplugged".into()));
        }
        sleep(ms(5)).await;
        Ok(json!(count))
    }
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn start() -> (Arc<Sensor>, Readings) {
    let sensor = Arc::new(Sensor::default());
    (Arc::clone(&sensor), Readings::new(sensor, Feeds::new(), Link::new("sensor", Handle::current())))
}

fn text(update: &Update) -> String {
    match update {
        Update::Reading(reading) => reading.value().map_or_else(ToString::to_string, Value::to_string),
        Update::Disturbance(text) | Update::LinkLost(text) => text.clone(),
    }
}

fn push(readings: &Readings, value: bool, is_retained: bool) {
    readings.feeds.push("door", Reading::new(Instant::now(), is_retained, move || Ok(json!(value))));
}

#[tokio::test(start_paused = true)]
async fn subscribers_share_one_poll_at_the_shortest_interval_and_the_last_ends_it() {
    let (sensor, readings) = start();
    let (mut quick, mut slow) = (readings.queue("level", ms(100)), readings.queue("level", ms(1000)));
    sleep(ms(1050)).await;
    assert_eq!(sensor.asked.load(SeqCst), 11);
    for count in 1..=11 {
        assert_eq!(
            [text(&quick.next().await), text(&slow.next().await)],
            [count.to_string(), count.to_string()]
        );
    }
    drop((quick, slow));
    sleep(ms(5000)).await;
    assert!(sensor.asked.load(SeqCst) <= 12 && !readings.feeds.is_polled("level"));
}

#[tokio::test(start_paused = true)]
async fn s16_a_polled_reading_is_as_old_as_its_request() {
    let (_, readings) = start();
    let Update::Reading(reading) = readings.queue("level", ms(100)).next().await else {
        panic!("no reading")
    };
    assert!(now() - reading.at >= ms(5));
}

#[tokio::test(start_paused = true)]
async fn s13_a_tool_that_is_not_read_only_is_never_polled() {
    let (sensor, readings) = start();
    assert_eq!(text(&readings.queue("drive", ms(100)).next().await), "there is no read-only tool `drive`");
    assert_eq!(sensor.asked.load(SeqCst), 0);
}

#[tokio::test(start_paused = true)]
async fn a_device_that_cannot_be_reached_is_tried_less_often_until_it_is_back() {
    let (sensor, readings) = start();
    sensor.is_unplugged.store(true, SeqCst);
    let mut queue = readings.queue("level", ms(10));
    sleep(ms(3000)).await;
    sensor.is_unplugged.store(false, SeqCst);
    for _ in 0..7 {
        assert!(matches!(queue.next().await, Update::LinkLost(reason) if reason == "unplugged"));
    }
    assert_eq!(text(&queue.next().await), "8");
}

#[tokio::test(start_paused = true)]
async fn s15_a_wait_shares_the_poller_and_takes_no_reading_from_before_it_began() {
    let (sensor, readings) = start();
    assert!(readings.feeds.follow("level", false).is_none(), "with no poller, a wait calls the tool itself");
    let mut watch = readings.queue("level", ms(1000));
    sleep(ms(2)).await;
    let mut wait = readings.feeds.follow("level", false).unwrap();
    assert_eq!(wait.read().await, Some(Ok(json!(2))));
    wait.arrived().await;
    assert_eq!(wait.read().await, Some(Ok(json!(3))));
    assert_eq!(sensor.asked.load(SeqCst), 3);
    assert_eq!([text(&watch.next().await), text(&watch.next().await)], ["1", "2"]);
}

#[tokio::test(start_paused = true)]
async fn s16_every_pushed_value_is_handed_on_and_a_newcomer_gets_the_newest_unless_it_is_in_doubt() {
    let (_, readings) = start();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let subscribe = || {
        let seen = Arc::clone(&seen);
        readings.subscribe("door", ms(1), move |update| seen.lock().unwrap().push(text(update)))
    };
    push(&readings, true, true);
    let first = subscribe();
    [false, true].into_iter().for_each(|value| push(&readings, value, false));
    readings.feeds.disturb("noise");
    drop((first, subscribe()));
    push(&readings, true, false);
    readings.feeds.disconnect(Some("unplugged".into()));
    drop(subscribe());
    assert_eq!(*seen.lock().unwrap(), ["true", "false", "true", "noise"]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_sees_a_short_pulse_and_leaves_old_and_retained_values_to_the_tool() {
    let (_, readings) = start();
    push(&readings, true, false);
    let mut wait = readings.feeds.follow("door", true).unwrap();
    push(&readings, true, true);
    assert_eq!((wait.arrived().now_or_never(), wait.read().await), (None, None));
    [true, false].into_iter().for_each(|value| push(&readings, value, false));
    assert_eq!([wait.read().await, wait.read().await], [Some(Ok(json!(true))), Some(Ok(json!(false)))]);
}
