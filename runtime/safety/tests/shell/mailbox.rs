use std::io::ErrorKind::WouldBlock;
use std::time::Instant;

use skillrt_safety::{Epoch, Grant, Mailbox, Order, Orders, Wire};

use crate::ms;

fn grant(epoch: u64) -> Grant {
    Grant { epoch: Epoch(epoch), now: Instant::now(), until: Instant::now() }
}

async fn next(orders: &mut Orders) -> Option<Order> {
    tokio::time::timeout(ms(20), orders.next()).await.ok()
}

#[tokio::test]
async fn s3_a_stop_discards_what_the_task_has_not_taken() {
    let (mut mailbox, mut orders) = Mailbox::new().unwrap();
    mailbox.command(b"move", grant(1)).unwrap();
    assert_eq!(mailbox.command(b"again", grant(1)).unwrap_err().kind(), WouldBlock);
    mailbox.renew(grant(1));
    assert_eq!(mailbox.stop(Epoch(2)).unwrap_err().kind(), WouldBlock);
    assert_eq!(next(&mut orders).await, Some(Order::Stop(Epoch(2))));
    assert_eq!(next(&mut orders).await, None);
}

#[tokio::test]
async fn a_stop_counts_as_written_once_the_task_is_back_and_can_then_be_repeated() {
    let (mut mailbox, mut orders) = Mailbox::new().unwrap();
    for _ in 0..2 {
        assert!(mailbox.stop(Epoch(1)).is_err());
        assert_eq!(next(&mut orders).await, Some(Order::Stop(Epoch(1))));
        assert!(mailbox.stop(Epoch(1)).is_err());
        assert_eq!(next(&mut orders).await, None);
        assert!(mailbox.stop(Epoch(1)).is_ok());
    }
}

#[tokio::test]
async fn a_waiting_task_is_woken_for_a_command_and_a_keepalive() {
    let (mut mailbox, mut orders) = Mailbox::new().unwrap();
    let (taken, mut received) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move { while taken.send(orders.next().await).is_ok() {} });
    let grant = grant(1);
    // On this runtime's one thread, the task runs until it has to wait.
    tokio::task::yield_now().await;
    mailbox.command(b"move", grant).unwrap();
    assert_eq!(received.recv().await, Some(Order::Command(b"move".into(), grant)));
    mailbox.renew(grant);
    assert_eq!(received.recv().await, Some(Order::Keepalive(grant)));
}

#[tokio::test(start_paused = true)]
async fn s8_an_unsent_command_can_be_dropped_without_a_stop() {
    let (mut mailbox, mut orders) = Mailbox::new().unwrap();
    mailbox.command(b"close", grant(0)).unwrap();
    mailbox.renew(grant(0));
    mailbox.discard_unsent();
    assert_eq!(next(&mut orders).await, None);
}
