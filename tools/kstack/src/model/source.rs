// SPDX-License-Identifier: GPL-2.0-only OR MIT

//! Lines of source code, and the functions that they are in.

use serde::{Deserialize, Serialize};

/// The directories of headers and libraries, whose code is inlined into the user's but which the
/// user cannot change.
const LIBRARIES: [&str; 6] = [
    "rust/kernel/",
    "rust/pin-init/",
    "library/core/",
    "library/alloc/",
    "include/linux/",
    "include/asm",
];

/// Whether `path` ends as the files do that are compiled.
pub(crate) fn is_source_file(path: &str) -> bool {
    const ENDINGS: [&str; 9] = [".c", ".h", ".S", ".s", ".rs", ".cc", ".cpp", ".cxx", ".hpp"];
    ENDINGS.iter().any(|ending| path.ends_with(ending))
}

/// A line of source code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    /// The file's path.
    pub file: Option<String>,
    /// The line, counted from 1.
    pub line: Option<u32>,
}

impl SourceLine {
    /// The file's path from the library's directory on, if the line is in a header or a Rust
    /// library.
    pub fn library_path(&self) -> Option<&str> {
        let file = self.file.as_deref()?;
        LIBRARIES.iter().find_map(|library| {
            let start = file.rfind(library)?;
            (start == 0 || file[..start].ends_with('/')).then(|| &file[start..])
        })
    }
}

impl std::fmt::Display for SourceLine {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.file.as_deref().unwrap_or("?"))?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// A function, possibly inlined, that an address belongs to, with the line of that address.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceFrame {
    /// The demangled name. Assembly code has none.
    pub function: Option<String>,
    /// The line.
    #[serde(flatten)]
    pub source: SourceLine,
}
