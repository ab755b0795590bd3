// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Tells from its backtrace what kind of thing a sleep waits for.

use super::{Place, State};

/// The starts of the names of the functions that take a mutex, an rw-semaphore or an rt-mutex.
const LOCK_FUNCTIONS: [&str; 10] = [
    "mutex_lock",
    "ww_mutex_lock",
    "rwsem_down_",
    "down_read",
    "down_write",
    "rwbase_",
    "rt_mutex_",
    "rtlock_",
    "rt_spin_lock",
    "schedule_rtlock",
];

/// The same for the functions in which a thread with nothing to do waits for something to do.
const PLAIN_WAITS: [&str; 26] = [
    "do_nanosleep",
    "hrtimer_nanosleep",
    "do_sys_poll",
    "do_select",
    "do_epoll_wait",
    "ep_poll",
    "do_wait",
    "sigsuspend",
    "do_sigtimedwait",
    "signalfd_",
    "eventfd_read",
    "timerfd_read",
    "inotify_read",
    "futex_wait",
    "pipe_read",
    "anon_pipe_read",
    "n_tty_read",
    "devkmsg_read",
    "do_syslog",
    "do_accept",
    "sock_recvmsg",
    "sock_read_iter",
    "skb_wait_for_more_packets",
    "io_cqring_wait",
    "io_wq_worker",
    "fuse_dev_do_read",
];

fn starts_with_any(function: &str, starts: &[&str]) -> bool {
    let function = function.trim_start_matches('_');
    starts.iter().any(|start| function.starts_with(start))
}

/// Whether `function` is one that takes a lock whose owner the module looks for.
pub fn is_lock_function(function: &str) -> bool {
    starts_with_any(function, &LOCK_FUNCTIONS)
}

pub(super) fn is_kernel_thread(place: &Place) -> bool {
    (place.frames.iter()).any(|frame| matches!(&*frame.function, "kthread" | "kthreadd"))
}

/// Whether a sleep is only a wait for work, input or a timer, so that nobody is held up by it.
///
/// A sleep of an unknown kind is not.
pub fn is_plain_wait(state: State, place: &Place) -> bool {
    let mut functions = place.frames.iter().map(|frame| &*frame.function);
    let is_plain = |it: &str| starts_with_any(it, &PLAIN_WAITS) || it.ends_with("_sys_pause");
    state != State::D
        && !functions.clone().any(is_lock_function)
        && (state == State::I || is_kernel_thread(place) || functions.any(is_plain))
}
