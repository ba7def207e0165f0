//! Compares the output of every format with the expected files under `tests/golden/`.
//!
//! After an intended change, run `UPDATE_GOLDEN=1 cargo test --lib golden` and review the diff.

mod events;
mod lists;

/// Feed text with the characters that are syntax in one format or another.
const AWKWARD_TEXT: &str =
    "=1+1, \"café\"; it's a\\b|c^d\te=f\r\n#2 <@here> [x](https://bad.example/)\u{2028}end";
