// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Writes to a terminal or a pipe: escaped text, colour and tables.

mod table;

use std::borrow::Cow;
use std::env;
use std::fmt;
use std::io::{self, BufWriter, IsTerminal, Write};

use clap::builder::styling::{AnsiColor, Style};

use serde::Serialize;

pub use table::{Align, Table, write_table};

/// For headings.
pub const BOLD: Style = Style::new().bold();
/// For what got worse or failed.
pub const BAD: Style = AnsiColor::Red.on_default();
/// For what got better.
pub const GOOD: Style = AnsiColor::Green.on_default();
/// For figures that are not certain.
pub const WARNING: Style = AnsiColor::Yellow.on_default();
/// For everything else.
pub const PLAIN: Style = Style::new();

/// Whether a terminal would obey `c` instead of showing it.
fn is_terminal_control(c: char) -> bool {
    // Besides control characters, these break the line or reorder the text around them.
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the characters of `text` that a terminal would obey instead of showing.
pub fn escaped(text: &str) -> Cow<'_, str> {
    // Without an early exit, the test for plain ASCII runs on many bytes at a time.
    let is_plain = text
        .bytes()
        .fold(true, |plain, byte| plain & matches!(byte, b' '..=b'~'));
    if is_plain || !text.contains(is_terminal_control) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len() + 8);
    for c in text.chars() {
        if is_terminal_control(c) {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    Cow::Owned(shown)
}

/// The first `length` characters of `text`, and dots if there are more.
pub fn shortened(text: &str, length: usize) -> String {
    match text.char_indices().nth(length) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// Prints `kstack: MESSAGE` on standard error, with each line [`escaped`].
pub fn note(message: fmt::Arguments<'_>) {
    write_message(&format!("kstack: {message}"));
}

/// Prints `POSITION: error: MESSAGE` there, as a compiler does.
pub fn error_at(position: &str, message: fmt::Arguments<'_>) {
    write_message(&escaped(&format!("{position}: error: {message}")));
}

#[expect(clippy::disallowed_methods, reason = "the one writer of messages")]
fn write_message(text: &str) {
    let mut stderr = io::stderr().lock();
    for line in text.lines() {
        // There is nowhere left to report a failure to.
        let _ = writeln!(stderr, "{}", escaped(line));
    }
}

/// Buffered standard output. Call `flush` at the end to see write errors.
///
/// Once the reader has gone, writes succeed and are dropped. The command then ends with its own
/// exit status, so `kstack check | head` still fails when the check does.
pub struct Output {
    pipe: Option<BufWriter<Box<dyn Write>>>,
    colour: bool,
}

impl Output {
    /// Locks standard output.
    #[expect(clippy::disallowed_methods, reason = "the one writer of results")]
    pub fn stdout() -> Self {
        let stdout = io::stdout();
        let colour = stdout.is_terminal()
            && env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            && env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self {
            colour,
            ..Self::to(stdout.lock())
        }
    }

    /// Writes to `file` instead, without colour.
    pub fn to(file: impl Write + 'static) -> Self {
        Self {
            pipe: Some(BufWriter::with_capacity(1 << 16, Box::new(file))),
            colour: false,
        }
    }

    /// Writes `text` as an [`escaped`] line, which on a terminal has `style`.
    pub fn line(&mut self, style: Style, text: &str) -> io::Result<()> {
        let style = if self.colour { style } else { PLAIN };
        writeln!(self, "{style}{}{style:#}", escaped(text))
    }

    /// Writes `value` as indented JSON. It also escapes the characters that JSON allows in a string
    /// but that a terminal would obey.
    pub fn write_json(&mut self, value: &impl Serialize) -> io::Result<()> {
        serde_json::to_writer_pretty(JsonEscapes(self), value)?;
        writeln!(self)
    }

    /// Runs `action` on the stream, unless the reader has gone.
    fn unless_closed(
        &mut self,
        action: impl FnOnce(&mut BufWriter<Box<dyn Write>>) -> io::Result<()>,
    ) -> io::Result<()> {
        match self.pipe.as_mut().map_or(Ok(()), action) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                self.pipe = None;
                Ok(())
            }
            Err(error) => Err(io::Error::new(
                error.kind(),
                format!("cannot write the output: {error}"),
            )),
            Ok(()) => Ok(()),
        }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unless_closed(|pipe| pipe.write_all(bytes))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.unless_closed(Write::flush)
    }
}

/// Escapes more characters in the output of `serde_json`, which never splits a character between
/// writes.
struct JsonEscapes<'a>(&'a mut Output);

impl Write for JsonEscapes<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if bytes.iter().all(|&byte| byte <= b'~') {
            return self.0.write(bytes);
        }
        for c in String::from_utf8_lossy(bytes).chars() {
            if is_terminal_control(c) {
                write!(self.0, "\\u{:04x}", u32::from(c))?;
            } else {
                write!(self.0, "{c}")?;
            }
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(super::escaped("a\x1b[2J\n"), "a\\u{1b}[2J\\n");
    }
}
