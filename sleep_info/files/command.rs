// SPDX-License-Identifier: GPL-2.0

//! What can be written to `sleep_tasks`, `sleep_detail` and `/proc/kstack_sleep`.

#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Command {
    Watch(i32),
    Unwatch(i32),
    UnwatchAll,
    Follow(i32),
    Unfollow(i32),
}

impl Command {
    pub(crate) fn parse(text: &[u8]) -> Option<Self> {
        let mut words = text
            .split(u8::is_ascii_whitespace)
            .filter(|word| !word.is_empty());
        match (words.next()?, words.next(), words.next()) {
            (b"off", None, _) => Some(Self::UnwatchAll),
            (tid, None, _) => number(tid).map(Self::Watch),
            (tid, Some(b"off"), None) => number(tid).map(Self::Unwatch),
            (b"follow", Some(pid), None) => number(pid).map(Self::Follow),
            (b"unfollow", Some(pid), None) => number(pid).map(Self::Unfollow),
            _ => None,
        }
    }
}

/// An option of a descriptor's table.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub(crate) enum Setting<'a> {
    /// The name is padded with NULs.
    Comm([u8; 16]),
    /// The writer's descriptor of the directory.
    Cgroup(i32),
    Min(u64),
    States(&'a [u8]),
    Wakers,
    User,
}

impl<'a> Setting<'a> {
    pub(crate) fn parse(text: &'a [u8]) -> Option<Self> {
        let mut words = text.splitn(2, |&byte| byte == b' ');
        match (words.next()?, words.next()) {
            (b"comm", Some(digits)) => name(digits).map(Self::Comm),
            (b"cgroup", Some(descriptor)) => number(descriptor).map(Self::Cgroup),
            (b"min", Some(nanoseconds)) => number(nanoseconds).map(Self::Min),
            (b"states", Some(letters)) if letters.iter().all(|it| b"SDI".contains(it)) => {
                Some(Self::States(letters))
            }
            (b"wakers", None) => Some(Self::Wakers),
            (b"user", None) => Some(Self::User),
            _ => None,
        }
    }
}

/// A name can have any bytes, so it is written in hexadecimal.
fn name(digits: &[u8]) -> Option<[u8; 16]> {
    let mut name = [0; 16];
    for (index, &digit) in digits.iter().enumerate() {
        let byte = name.get_mut(..15)?.get_mut(index / 2)?;
        *byte = *byte << 4 | char::from(digit).to_digit(16)? as u8;
    }
    (digits.len() % 2 == 0).then_some(name)
}

fn number<T: core::str::FromStr>(word: &[u8]) -> Option<T> {
    let digits = word.iter().all(u8::is_ascii_digit).then_some(word)?;
    core::str::from_utf8(digits).ok()?.parse().ok()
}
