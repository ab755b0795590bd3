// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Decides when a lean recording learns which functions are hot. The module samples and chooses.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::control::Descriptor;
use crate::model::notify::Notify;

/// The bounds that the module takes.
pub const BOUNDS: RangeInclusive<u64> = 128..=4096;

/// Calls are sampled in short bursts over this time, so that no one moment decides.
const SAMPLING_TIME: Duration = Duration::from_millis(750);
const BURST_PERIOD: Duration = Duration::from_millis(3);

/// With fewer full bursts the system was idle, and its hot functions are yet to show.
const MIN_BURSTS: u32 = 20;

/// The first pause after sampling a busy system. Each pause is twice the last, up to the longest.
const BUSY_PAUSE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(600);

/// A module that loads hooks every function again, until the next check.
const CHECK_PERIOD: Duration = Duration::from_secs(1);

enum Phase {
    Sampling { bursts: u32 },
    Pausing,
}

pub struct Learner {
    phase: Phase,
    /// When the phase's first command ended. That one patches the kernel, which can outlast a phase.
    since: Option<Instant>,
    last_pause: Duration,
    last_error: Option<Errno>,
    notify: Notify,
}

impl Learner {
    pub fn new(notify: Notify) -> Self {
        Self {
            phase: Phase::Sampling { bursts: 0 },
            since: None,
            last_pause: Duration::ZERO,
            last_error: None,
            notify,
        }
    }

    /// Takes the next step, and returns the time until the one after it, or `None` if the recording
    /// has lost the hook.
    pub fn step(&mut self, descriptor: &Descriptor) -> Option<Duration> {
        let (command, period) = self.next_command(Instant::now());
        let result = descriptor.send(command);
        self.command_ended(Instant::now());
        match (result, &mut self.phase) {
            (Err(Errno::PIPE | Errno::IO), _) => return None,
            (Ok(()), Phase::Sampling { bursts }) => *bursts += 1,
            (Ok(()) | Err(Errno::AGAIN), _) => {}
            (Err(error), _) => {
                self.report(error);
                return Some(CHECK_PERIOD);
            }
        }
        Some(period)
    }

    fn next_command(&mut self, now: Instant) -> (&'static str, Duration) {
        let length = match self.phase {
            Phase::Sampling { .. } => SAMPLING_TIME,
            Phase::Pausing => self.last_pause,
        };
        if self.since.take_if(|since| now >= *since + length).is_some() {
            self.phase = match self.phase {
                Phase::Sampling { bursts } => {
                    let least = if bursts < MIN_BURSTS {
                        CHECK_PERIOD
                    } else {
                        BUSY_PAUSE
                    };
                    self.last_pause = (self.last_pause * 2).clamp(least, LONGEST_PAUSE);
                    Phase::Pausing
                }
                Phase::Pausing => Phase::Sampling { bursts: 0 },
            };
        }
        match self.phase {
            Phase::Sampling { .. } => ("sample", BURST_PERIOD),
            Phase::Pausing => ("unhook", CHECK_PERIOD),
        }
    }

    fn command_ended(&mut self, now: Instant) {
        self.since.get_or_insert(now);
    }

    /// A failure leaves more functions hooked, which costs time but loses nothing.
    fn report(&mut self, error: Errno) {
        if self.last_error.replace(error) == Some(error) {
            return;
        }
        match error {
            Errno::NXIO => (self.notify)(format_args!(
                "every function stays hooked: lean mode rests on peaks, and this kernel erases its stacks"
            )),
            _ => (self.notify)(format_args!("cannot unhook the hot functions yet: {error}")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which sampling starts in the first half hour.
    fn starts(bursts: u32) -> Vec<u64> {
        let (mut learner, start) = (Learner::new(|_| {}), Instant::now());
        let mut samples_at = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            let (command, _) = learner.next_command(now);
            learner.command_ended(now);
            if command == "sample" {
                learner.phase = Phase::Sampling { bursts };
            }
            command == "sample"
        };
        (0..1800).filter(|second| samples_at(second)).collect()
    }

    #[test]
    fn a_busy_system_is_sampled_ever_less_often_and_an_idle_one_again_soon() {
        assert_eq!(starts(100), [0, 61, 182, 423, 904, 1505]);
        assert_eq!(starts(1)[..5], [0, 2, 5, 10, 19]);
    }

    #[test]
    fn slow_patching_takes_no_time_from_sampling_or_from_a_pause() {
        let (mut learner, mut now) = (Learner::new(|_| {}), Instant::now());
        let mut commands = Vec::new();
        for _ in 0..11 {
            let (command, _) = learner.next_command(now);
            if commands.last() != Some(&command) {
                now += Duration::from_secs(5);
            }
            learner.command_ended(now);
            commands.push(command);
            now += Duration::from_millis(300);
        }
        let phases = commands.chunk_by(|one, next| one == next);
        let lengths = Vec::from_iter(phases.map(|it| (it[0], it.len())));
        assert_eq!(lengths[..3], [("sample", 3), ("unhook", 4), ("sample", 3)]);
    }
}
