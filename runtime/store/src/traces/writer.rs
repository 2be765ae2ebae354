//! The one thread that owns the trace database.

use super::Fate;
use super::backlog::Pending;
use super::database::Database;
use super::queue::Queue;

pub(super) fn run(queue: &Queue, mut database: Database) {
    while let Some(batch) = queue.next_batch() {
        if !batch.changes.is_empty() {
            commit(queue, &mut database, batch.changes, batch.is_last);
        }
        for request in batch.requests {
            let answer = request(&mut database);
            // Whoever hears the answer may ask for the status next.
            queue.report(&mut database);
            answer();
        }
    }
}

fn commit(queue: &Queue, database: &mut Database, mut batch: Vec<Pending>, is_last: bool) {
    let is_stored = database.commit(&batch.iter().map(|pending| &pending.change).collect::<Vec<_>>());
    queue.report(database);
    if is_stored {
        queue.committed(Vec::new(), Vec::new());
        return batch.iter_mut().for_each(|pending| pending.tell(Fate::Stored));
    }
    batch.iter_mut().for_each(|pending| pending.tell(Fate::Delayed));
    if is_last {
        batch.retain(|pending| !database.hand_over(&pending.change));
        if let missing @ 1.. = batch.len() {
            tracing::error!(
                "{missing} records could not be stored; of these, only what the journal has is kept"
            );
        }
        queue.committed(Vec::new(), batch);
    } else {
        queue.committed(batch, Vec::new());
    }
}
