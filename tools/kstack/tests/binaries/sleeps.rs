// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! What `report` makes of the locks and the wakers in a recording's sleeps.

use serde_json::{Value, json};

use crate::support::Scratch;

fn frames(functions: &[&str]) -> Value {
    Value::from_iter(functions.iter().map(|name| json!({ "function": name })))
}

/// The task `t<id>`, which waits for a mutex if that has a holder.
fn task(id: u64, state: &str, holder: Option<u64>) -> Value {
    let lock = holder.map(|holder| json!({ "kind": "mutex", "owner": "task", "holder": holder }));
    json!({
        "tid": id, "id": id, "comm": format!("t{id}"), "state": state, "age_ns": 1000, "exact": true,
        "counted_ns": 1000, "woken": false, "frames": frames(&["schedule", "wait"]), "lock": lock,
    })
}

fn with_sleeps(sleeps: &Value) -> Scratch {
    let scratch = Scratch::with(&[]);
    let mut recording: Value =
        serde_json::from_str(include_str!("fixtures/recording-1.json")).unwrap();
    recording["sleeps"] = sleeps.clone();
    scratch.write("sleeps.json", recording.to_string());
    scratch
}

/// The lines about locks, without the backtraces.
fn locks(table: &str) -> Vec<&str> {
    let is_about_locks = |line: &&str| {
        ["holds up", "Deadlock", "held by"]
            .iter()
            .any(|it| line.contains(it))
    };
    table.lines().filter(is_about_locks).collect()
}

#[test]
fn each_waiter_is_under_its_root_or_its_cycle() {
    let holders = [
        None,
        Some(0),
        Some(1),
        Some(0),
        Some(5),
        Some(4),
        Some(4),
        Some(7),
        None,
    ];
    let tasks = (0..).zip(holders).map(|(id, holder)| task(id, "D", holder));
    let scratch = with_sleeps(&json!({ "in_progress": Value::from_iter(tasks) }));
    let waits = |indent, id, holder| {
        format!(
            "{:indent$}t{id} ({id}) waits 1 us for an unnamed mutex, held by t{holder} ({holder})",
            ""
        )
    };
    let wanted = [
        "Deadlock: t4 (4) -> t5 (5) -> t4 (4).".to_owned(),
        waits(2, 4, 5),
        waits(2, 5, 4),
        waits(2, 6, 4),
        "Deadlock: t7 (7) -> t7 (7).".to_owned(),
        waits(2, 7, 7),
        "t0 (0) holds up 3 threads. It sleeps 1 us in state D.".to_owned(),
        waits(2, 1, 0),
        waits(4, 2, 1),
        waits(2, 3, 0),
    ];
    assert_eq!(
        locks(&scratch.run("kstack report sleeps.json --sleeps")),
        wanted
    );
}

#[test]
fn a_holder_outlasts_a_filter_and_stays_in_its_own_run() {
    let scratch =
        with_sleeps(&json!({ "in_progress": [task(0, "S", None), task(1, "D", Some(0))] }));
    let table = scratch.run("kstack report sleeps.json sleeps.json --sleeps --state D");
    let tree = [
        "t0 (0) holds up 1 thread. It sleeps 1 us in state S.",
        "  t1 (1) waits 1 us for an unnamed mutex, held by t0 (0)",
    ];
    assert_eq!(locks(&table), [tree, tree].concat());
}

#[test]
fn a_long_chain_is_no_deep_recursion() {
    let tasks = (0..20_000).map(|id: u64| task(id, "D", id.checked_sub(1)));
    let scratch = with_sleeps(&json!({ "in_progress": Value::from_iter(tasks) }));
    let table = scratch.run("kstack report sleeps.json --sleeps");
    assert!(locks(&table)[0].starts_with("t0 (0) holds up 19999 threads."));
}

#[test]
fn a_flame_graph_has_all_the_time_once() {
    let waker = |comm, time_ns, function| json!({ "kind": "task", "tid": 7, "comm": comm, "count": 1, "time_ns": time_ns, "frames": frames(&["wake", function]) });
    let scratch = with_sleeps(&json!({ "finished": [{
        "state": "S", "comm": "app", "count": 3, "total_ns": 9000, "max_ns": 5000, "runqueue_ns": 0,
        "frames": frames(&["schedule", "wait"]), "cut": true,
        "user": { "futex": "lock", "frames": frames(&["inner", "main"]), "cut": false },
        "wakers": [waker("slow", 5000, "unlock"), waker("quick", 3000, "write")],
    }] }));
    let sleeper = "app;main;inner;[futex lock];[cut];wait;schedule";
    assert_eq!(
        scratch.run("kstack report sleeps.json --sleeps --format folded"),
        format!(
            "{sleeper} 1\n{sleeper};[woken by];wake;unlock;slow 5\n{sleeper};[woken by];wake;write;quick 3\n"
        )
    );
}
