// SPDX-License-Identifier: GPL-2.0

use crate::sleep_info::files::command::{Command, Command::*, Setting};

#[test]
fn commands() {
    for (text, wanted) in [
        ("7", Watch(7)),
        (" 007\r\n", Watch(7)),
        ("2147483647 \toff\n", Unwatch(i32::MAX)),
        ("off", UnwatchAll),
        ("follow  12", Follow(12)),
        ("unfollow 12\n", Unfollow(12)),
    ] {
        assert_eq!(Command::parse(text.as_bytes()), Some(wanted), "{text:?}");
    }
}

#[test]
fn other_texts() {
    let texts = "|\n|-7|+7|0x7|7x|2147483648|7 8|7\n8|7 on|off 7|follow|follow off|follow 7 8";
    for text in texts.split('|') {
        assert_eq!(Command::parse(text.as_bytes()), None, "{text:?}");
    }
}

#[test]
fn settings() {
    let longest = format!("comm {}", "41".repeat(15));
    for (text, wanted) in [
        (
            "comm 61200aFF",
            Setting::Comm(*b"a \n\xff\0\0\0\0\0\0\0\0\0\0\0\0"),
        ),
        (&longest, Setting::Comm(*b"AAAAAAAAAAAAAAA\0")),
        ("cgroup 3", Setting::Cgroup(3)),
        ("min 5000000000", Setting::Min(5_000_000_000)),
        ("states DS", Setting::States(b"DS")),
        ("wakers", Setting::Wakers),
        ("user", Setting::User),
    ] {
        assert_eq!(Setting::parse(text.as_bytes()), Some(wanted), "{text:?}");
    }
    let others =
        format!("all|follow 7|comm|comm 6|comm xy|{longest}41|cgroup -1|min 1.5|states R|user 1");
    for text in others.split('|') {
        assert_eq!(Setting::parse(text.as_bytes()), None, "{text:?}");
    }
}
