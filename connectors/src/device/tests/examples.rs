use super::super::pushed::NoReading;
use super::*;

/// A bench whose position has been read once, quickly, and is known to have no spare line.
fn polling(stopped: &'static str) -> Bench {
    let mut bench = Bench::new(stopped);
    bench.read();
    bench.hear("POS 0");
    bench.wait(100);
    bench
}

#[test]
fn s15_a_lost_reading_is_asked_for_again_and_the_next_is_hardly_delayed() {
    let mut bench = polling("stopped");
    let lost = bench.read();
    bench.wait(41);
    bench.hear("POS 1");
    let next = bench.read();
    bench.wait(70);
    assert_eq!((bench.times_of(lost), bench.answer(lost)), (vec![100, 140], Some(vec!["POS 1"])));
    assert_eq!(bench.times_of(next), [203]);
}

#[test]
fn s15_repeats_of_a_read_back_off_and_never_cease() {
    let mut bench = polling("stopped");
    let lost = bench.read();
    bench.wait(7000);
    assert_eq!(bench.times_of(lost), [100, 140, 180, 220, 300, 460, 780, 1420, 2700, 4700, 6700]);
}

#[test]
fn s15_a_read_that_another_run_lost_and_left_blinds_no_wait() {
    let mut bench = polling("stopped");
    let other = bench.submit(Effect::Read, "POS?", &["POS"], false);
    bench.abandon(other);
    let ours = bench.read();
    bench.wait(41);
    bench.hear("POS for nobody");
    bench.wait(60);
    bench.hear("POS ours");
    assert_eq!((bench.times_of(ours), bench.answer(ours)), (vec![201], Some(vec!["POS ours"])));
}

#[test]
fn a_slow_instrument_is_asked_again_only_until_its_pace_is_known() {
    let mut bench = Bench::new("stopped");
    let first = bench.read();
    bench.wait(250);
    bench.hear("POS 1");
    let second = bench.read();
    bench.wait(250);
    bench.hear("POS 2");
    assert_eq!((bench.times_of(first), bench.times_of(second)), (vec![0, 100], vec![]));
    assert_eq!(bench.answer(second), Some(vec!["POS 2"]), "the repeat's answer serves the same read");

    let third = bench.read();
    bench.wait(499);
    assert_eq!(bench.times_of(third), [500]);
}

#[test]
fn s16_a_repeats_answer_does_not_pass_for_the_answer_to_a_later_poll() {
    let mut bench = polling("stopped");
    bench.are_reads_timed = true;
    bench.read();
    bench.wait(41);
    bench.hear("POS 1");
    let next = bench.read();
    bench.hear("POS 1");
    bench.hear("POS 2");
    assert_eq!(bench.answer(next), Some(vec!["POS 2"]));
}

#[test]
fn a_repeats_answer_serves_no_other_read_and_none_that_follows_a_command() {
    for (body, is_commanded) in [("POS? 2", false), ("POS?", true)] {
        let mut bench = polling("stopped");
        bench.read();
        bench.wait(41);
        bench.hear("POS 1");
        is_commanded.then(|| bench.send(Source::Stop(Epoch(1))));
        let next = bench.submit(Effect::Read, body, &["POS"], true);
        bench.hear("POS 1");
        bench.hear("POS 2");
        assert_eq!(bench.answer(next), Some(vec!["POS 2"]));
    }
}

#[test]
fn nothing_but_a_read_is_ever_sent_twice() {
    let mut bench = Bench::new("stopped");
    let (write, command) = (bench.submit(Effect::Write, "OPEN", &["opened"], true), bench.command());
    bench.wait(10_000);
    assert_eq!((bench.times_of(write), bench.times_of(command)), (vec![0], vec![0]));
}

#[test]
fn a_late_reply_answers_no_later_call_and_a_lost_one_delays_only_its_kind() {
    let mut bench = Bench::new("stopped");
    let read = |bench: &mut Bench, word| bench.submit(Effect::Read, word, &[word], false);
    for word in ["POS", "TEMP"] {
        let first = read(&mut bench, word);
        bench.abandon(first);
    }
    let [position, temperature, load] = ["POS", "TEMP", "LOAD"].map(|word| read(&mut bench, word));
    bench.wait(200);
    ["POS old", "POS new", "LOAD 1"].into_iter().for_each(|text| bench.hear(text));
    bench.wait(800);
    assert_eq!(bench.answer(position), Some(vec!["POS new"]));
    assert_eq!([position, temperature, load].map(|it| bench.times_of(it)), [[200], [1000], [0]]);
}

#[test]
fn s12_reads_of_a_kind_take_turns_in_the_order_in_which_they_came() {
    let mut bench = Bench::new("stopped");
    let reads = [(); 3].map(|()| bench.read());
    ["POS 1", "POS 2", "POS 3"].into_iter().for_each(|text| bench.hear(text));
    assert_eq!(reads.map(|read| bench.answer(read).unwrap()), [["POS 1"], ["POS 2"], ["POS 3"]]);
}

#[test]
fn s5_a_commands_reply_never_confirms_the_stop_however_late_it_is() {
    let mut bench = Bench::new("ok");
    let command = bench.command();
    bench.abandon(command);
    bench.stop(2);
    bench.wait(5000);
    bench.hear("ok");
    assert_eq!(bench.confirmed, []);
    bench.wait(13);
    assert_eq!(bench.others, [(5013, "repeat stop")], "that may have been the stop's answer after all");
    bench.hear("ok");
    assert_eq!(bench.confirmed, [Epoch(2)]);
}

#[test]
fn s5_neither_a_repeats_answer_nor_an_earlier_line_confirms_a_later_stop() {
    let mut bench = Bench::new("stopped");
    (0..2).for_each(|_| bench.stop(2));
    bench.hear("stopped");
    bench.stop(3);
    bench.hear("stopped");
    bench.handle(Event::Message(("stopped", 0)));
    assert_eq!(bench.confirmed, [Epoch(2); 2]);
    bench.hear("stopped");
    assert_eq!(bench.confirmed.last(), Some(&Epoch(3)));
}

#[test]
fn a_command_that_a_stop_ended_holds_up_no_later_run_and_no_takeover() {
    for is_takeover in [false, true] {
        let mut bench = Bench::new("stopped");
        let ended = bench.command();
        let mut next = is_takeover.then(|| bench.submit(Effect::Command, "DRIVE", &["ok"], true));
        (0..5).for_each(|_| bench.stop(2));
        bench.state.abandon(ended, bench.clock());
        bench.hear("stopped");
        if !is_takeover {
            assert!(!bench.state.prepare_for_run(bench.clock()));
            next = Some(bench.command());
        }
        bench.pass_gate();
        bench.hear("ok next");
        assert_eq!(bench.answer(next.unwrap()), Some(vec!["ok next"]));
        bench.stop(3);
        bench.hear("stopped");
        assert_eq!(bench.confirmed, [Epoch(2), Epoch(3)], "the lost repeats are forgotten");
    }
}

#[test]
fn s5_a_spare_line_answers_no_command_and_confirms_no_stop() {
    let mut bench = Bench::new("ok");
    bench.read();
    bench.hear("POS 1");
    let wait = bench.command();
    bench.wait(20);
    bench.hear("ok");
    bench.pass_gate();
    assert_eq!((bench.times_of(wait), bench.answer(wait)), (vec![20], None));
    assert_eq!(bench.others, [(20, "spare line")]);
    bench.hear("ok");

    bench.read();
    bench.stop(2);
    ["POS 1", "ok"].into_iter().for_each(|text| bench.hear(text));
    assert_eq!(bench.confirmed, []);
    bench.hear("ok");
    assert_eq!(bench.confirmed, [Epoch(2)]);
}

#[test]
fn a_tool_with_no_spare_line_delays_one_command_at_most() {
    let mut bench = polling("ok");
    bench.read();
    bench.hear("POS 1");
    let command = bench.command();
    assert_eq!(bench.times_of(command), [100]);
}

#[test]
fn s5_a_reply_of_several_lines_is_whole_or_is_asked_for_again() {
    let mut bench = Bench::new("ok");
    let read = bench.submit(Effect::Read, "M114", &["POS", "ok"], true);
    bench.stop(2);
    bench.hear("ok");
    assert_eq!((bench.answer(read), &bench.confirmed), (None, &vec![]), "its first line was lost");
    bench.hear("ok");
    bench.wait(100);
    ["POS 1", "ok"].into_iter().for_each(|text| bench.hear(text));
    assert_eq!((bench.answer(read), &bench.confirmed), (Some(vec!["POS 1", "ok"]), &vec![Epoch(2)]));
}

#[test]
fn s6_two_keepalives_in_a_row_unanswered_lose_the_link_and_one_does_not() {
    let mut bench = Bench::new("stopped");
    for is_answered in [true, false, true, false, true, false, false] {
        bench.send(Source::Keepalive);
        is_answered.then(|| bench.hear("ok"));
        bench.wait(KEEPALIVE);
    }
    assert_eq!(bench.others, [(700, "interrupt")]);
    bench.stop(2);
    bench.state.stop_overdue(Epoch(2), bench.clock() + ms(BUDGET));
    bench.wait(BUDGET);
    assert_eq!(bench.others[1..], [(750, "fail stop"), (750, "reconnect")]);
}

#[test]
fn one_lost_keepalive_reply_holds_up_commands_for_a_second_at_most() {
    let mut bench = Bench::new("stopped");
    bench.send(Source::Keepalive);
    for _ in 0..10 {
        bench.wait(KEEPALIVE);
        bench.send(Source::Keepalive);
        bench.hear("ok");
    }
    let command = bench.command();
    bench.hear("ok");
    assert_eq!(bench.answer(command), Some(vec!["ok"]));
}

#[test]
fn s14_a_stop_that_went_out_late_still_has_its_whole_budget() {
    let mut bench = Bench::new("stopped");
    bench.state.stop_overdue(Epoch(2), bench.clock());
    bench.stop(2);
    bench.wait(BUDGET);
    assert_eq!(bench.others, [(BUDGET, "fail stop")]);
}

#[test]
fn the_silence_of_an_idle_relay_swallows_no_later_answer() {
    let mut bench = Bench::with("off", IdleStop::Send);
    bench.stop(1);
    assert!(bench.state.prepare_for_run(bench.clock()));
    bench.wait(BUDGET);
    assert!(!bench.state.prepare_for_run(bench.clock()));
    bench.command();
    bench.stop(2);
    bench.hear("off");
    assert_eq!(bench.confirmed, [Epoch(2)]);
}

#[test]
fn a_fault_ends_the_run_unless_the_stop_has_caused_it_and_is_met_by_one_stop_at_rest() {
    let mut bench = Bench::new("stopped");
    bench.stop(1);
    bench.handle(fault(0));
    bench.hear("stopped");
    (0..2).for_each(|_| bench.handle(fault(9)));
    assert_eq!(bench.others, [(0, "interrupt"), (0, "stop if idle"), (0, "interrupt")]);
}

#[test]
fn a_banner_confirms_a_reset_or_else_ends_the_run_and_no_reply_is_pending_after_it() {
    let mut bench = Bench::new("Grbl");
    let banner = |bench: &mut Bench| {
        bench.handle(Event::Restarted { banner: ("Grbl 1.1", bench.position), position: bench.position });
    };
    for epoch in [1, 2] {
        (0..3).for_each(|_| bench.stop(epoch));
        banner(&mut bench);
    }
    assert_eq!((&bench.confirmed[..], &bench.others[..]), (&[Epoch(1), Epoch(2)][..], &[][..]));
    let command = bench.command();
    banner(&mut bench);
    assert_eq!((bench.answer(command), &bench.others[..]), (Some(vec!["failed"]), &[(0, "interrupt")][..]));
}

#[test]
fn s3_a_command_that_has_waited_past_its_grant_is_never_sent() {
    let mut bench = Bench::new("stopped");
    let call_id = bench.submit(Effect::Command, "DRIVE", &["ok"], true);
    let grant = bench.grant();
    bench.state.order_command(call_id, Grant { until: grant.now, ..grant }, bench.clock());
    bench.act();
    assert_eq!(bench.times_of(call_id), [] as [u64; 0]);
}

#[test]
fn a_pushed_reading_counts_for_its_age_and_a_retained_one_has_none() {
    let mut bench = Bench::new("stopped");
    let push = |bench: &mut Bench, is_retained| {
        bench.handle(Event::Reading { tool: "force".into(), message: ("4", 0), is_retained });
    };
    let get = |bench: &Bench, max_age: Option<u64>| {
        bench.state.readings.get("force", max_age.map(ms), bench.clock())
    };
    push(&mut bench, true);
    assert_eq!(
        (get(&bench, None), get(&bench, Some(300))),
        (Ok(("4", 0)), Err(NoReading::NotYet(bench.start + ms(300))))
    );
    bench.wait(300);
    assert_eq!(get(&bench, Some(300)), Err(NoReading::OnlyRetained));
    push(&mut bench, false);
    bench.wait(300);
    assert_eq!(get(&bench, Some(300)), Ok(("4", 0)));
    assert_eq!(get(&bench, Some(299)), Err(NoReading::Stale { age: ms(300), limit: ms(299) }));
}

fn fault(position: u64) -> Event<Words> {
    Event::Fault { text: "ALARM".into(), position }
}

#[test]
fn s14_a_fault_from_before_the_stop_or_after_its_confirmation_counts() {
    let mut bench = Bench::new("stopped");
    bench.position = 5;
    bench.stop(1);
    bench.handle(fault(4));
    bench.hear("stopped");
    // A repeat can cross the confirmation, and then stays unanswered.
    bench.stop(1);
    bench.handle(fault(9));
    assert_eq!(bench.others.iter().filter(|(_, action)| *action == "interrupt").count(), 2);
}

#[test]
fn s15_a_read_that_was_lost_long_ago_hardly_delays_a_wait() {
    let mut bench = polling("stopped");
    let other = bench.read();
    bench.abandon(other);
    bench.wait(450);
    let ours = bench.read();
    bench.wait(2);
    bench.hear("POS for nobody");
    bench.wait(61);
    assert_eq!(bench.times_of(ours), [612]);
}

#[test]
fn one_stray_acknowledgement_holds_up_no_command_for_long() {
    for stray_after in [0, 5000] {
        let mut bench = polling("ok");
        let mut read = bench.read();
        bench.hear("POS 1");
        bench.wait(stray_after);
        bench.hear("ok");
        let mut command = None;
        // Another run polls as fast as it can.
        for _ in 0..60 {
            if bench.answer(read).is_some() {
                read = bench.read();
            }
            if !bench.times_of(read).is_empty() {
                bench.hear("POS 1");
            }
            command.get_or_insert_with(|| bench.command());
            bench.wait(1);
            bench.pass_gate();
        }
        assert_eq!(bench.times_of(command.unwrap()).len(), 1, "{stray_after}");
    }
}

#[test]
fn s5_the_acknowledgement_that_follows_a_refusal_answers_no_command_and_confirms_no_stop() {
    let mut bench = Bench::new("ok");
    let refused = bench.command();
    bench.hear("error 1");
    let next = bench.command();
    bench.wait(5);
    bench.hear("ok");
    bench.pass_gate();
    assert_eq!((bench.answer(refused), bench.answer(next)), (Some(vec!["failed"]), None));
    assert_eq!(bench.times_of(next), [5]);

    bench.hear("error 2");
    bench.stop(1);
    bench.hear("ok");
    assert_eq!(bench.confirmed, []);
    bench.hear("ok");
    assert_eq!(bench.confirmed, [Epoch(1)]);
}

#[test]
fn an_instrument_that_is_slower_than_late_reply_ms_answers_no_other_read_and_holds_the_link_open() {
    let mut bench = Bench::new("stopped");
    let first = bench.submit(Effect::Read, "MEAS? 1", &["V"], false);
    bench.wait(1300);
    bench.hear("V 1");
    let second = bench.submit(Effect::Read, "MEAS? 2", &["V"], false);
    for _ in 1..bench.times_of(first).len() {
        bench.wait(1300);
        assert!(!bench.state.is_quiet(bench.clock()));
        bench.hear("V 1");
    }
    assert_eq!((bench.times_of(second), bench.answer(second)), (vec![bench.now], None));
}
