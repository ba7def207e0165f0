//! Matches a value against all of a warninglist's substrings or regular expressions in one pass.
//!
//! Most expressions can match only a value that holds some literal text. One automaton finds those texts, and only the
//! expressions whose text it finds are run.

use std::cmp::Reverse;
use std::collections::HashMap;

use aho_corasick::AhoCorasick;
use anyhow::{Context, Result, bail, ensure};
use regex_lite::{Regex, RegexBuilder};
use regex_syntax::hir::{Hir, HirKind};

use crate::model::{Family, Observable};

/// An expression is charged the first of these sizes that it compiles within.
const COMPILED_SIZES: [usize; 3] = [2 << 10, 16 << 10, 256 << 10];
const MAX_COMPILED_BYTES: usize = 64 << 20;
/// An expression without literal text must be run on every value, so a list may have only this many.
const MAX_UNFILTERED: usize = 1000;

type Literal = Box<[u8]>;

pub struct Patterns {
    /// The families that the patterns apply to. If this is empty, they apply to every family.
    families: Vec<Family>,
    literals: AhoCorasick,
    /// For each literal, the index of the expression that must match too. A substring has none.
    expression_of: Vec<Option<usize>>,
    expressions: Vec<Regex>,
    /// The indexes of the expressions that have no literal.
    unfiltered: Vec<usize>,
}

impl Patterns {
    pub fn matches(&self, value: &Observable) -> bool {
        if !self.families.is_empty() && !self.families.contains(&value.kind.family()) {
            return false;
        }
        let is_match = |index: usize| self.expressions[index].is_match(&value.value);
        let mut found = self.literals.find_overlapping_iter(&value.value);
        found.any(|literal| self.expression_of[literal.pattern().as_usize()].is_none_or(is_match))
            || self.unfiltered.iter().copied().any(is_match)
    }
}

#[derive(Default)]
pub struct PatternsBuilder {
    literals: Vec<Literal>,
    expression_of: Vec<Option<usize>>,
    expressions: Vec<Regex>,
    unfiltered: Vec<usize>,
    compiled_bytes: usize,
    /// How many expressions each literal stands for.
    uses: HashMap<Literal, usize>,
}

impl PatternsBuilder {
    /// Adds a text that matches anywhere in a value, whatever its case.
    pub fn add_substring(&mut self, text: &str) {
        self.literals.push(text.as_bytes().into());
        self.expression_of.push(None);
    }

    pub fn add_expression(&mut self, source: &str, ignores_case: bool) -> Result<()> {
        let index = self.expressions.len();
        let expression = self.compile(source, ignores_case)?;
        self.expressions.push(expression);
        let parsed = regex_syntax::ParserBuilder::new().unicode(false).utf8(false).build().parse(source);
        // A text that many expressions share, such as `.example.com`, would make all of them run.
        let merit = |set: &Vec<Literal>| {
            let uses: usize = set.iter().filter_map(|literal| self.uses.get(literal)).sum();
            (Reverse(uses), shortest_length(set))
        };
        match parsed.iter().flat_map(required_literals).max_by_key(merit) {
            Some(literals) => {
                for literal in &literals {
                    *self.uses.entry(literal.clone()).or_default() += 1;
                }
                self.expression_of.extend(literals.iter().map(|_| Some(index)));
                self.literals.extend(literals);
            }
            None => self.unfiltered.push(index),
        }
        ensure!(
            self.unfiltered.len() <= MAX_UNFILTERED,
            "more than {MAX_UNFILTERED} of the expressions have no literal text"
        );
        Ok(())
    }

    pub fn finish(self, families: Vec<Family>) -> Result<Patterns> {
        let Self { literals, expression_of, expressions, unfiltered, .. } = self;
        let literals = AhoCorasick::builder().ascii_case_insensitive(true).build(literals);
        let literals = literals.context("the list has too many patterns")?;
        Ok(Patterns { families, literals, expression_of, expressions, unfiltered })
    }

    fn compile(&mut self, source: &str, ignores_case: bool) -> Result<Regex> {
        let mut builder = RegexBuilder::new(source);
        builder.case_insensitive(ignores_case);
        for size in COMPILED_SIZES {
            let Ok(expression) = builder.size_limit(size).build() else { continue };
            self.compiled_bytes += size;
            ensure!(
                self.compiled_bytes <= MAX_COMPILED_BYTES,
                "the expressions take more than 64 MiB in all"
            );
            return Ok(expression);
        }
        bail!("it is not a valid expression, or takes more than 256 KiB once compiled")
    }
}

/// Returns sets of texts. Every match holds at least one text of each set.
fn required_literals(expression: &Hir) -> Vec<Vec<Literal>> {
    match expression.kind() {
        HirKind::Literal(literal) => vec![vec![literal.0.clone()]],
        HirKind::Capture(group) => required_literals(&group.sub),
        HirKind::Repetition(repetition) if repetition.min > 0 => required_literals(&repetition.sub),
        HirKind::Concat(parts) => parts.iter().flat_map(required_literals).collect(),
        HirKind::Alternation(branches) => {
            let longest_set =
                |branch| required_literals(branch).into_iter().max_by_key(|set| shortest_length(set));
            let of_branches: Option<Vec<_>> = branches.iter().map(longest_set).collect();
            of_branches.map(|sets| sets.concat()).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

fn shortest_length(literals: &[Literal]) -> usize {
    literals.iter().map(|literal| literal.len()).min().unwrap_or(0)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(2000))]

    #[test]
    fn filtering_by_literals_never_changes_what_an_expression_matches(
        source in r"\^?(a|B|ab|\\\.|\.|\[ab\]|\(a\|bc\)|\(ab\)\?|c\*|b\+|\(\?i\)|\|){1,5}\$?",
        ignores_case: bool,
        name in "[abc]{1,4}[.][abc]{1,3}",
    ) {
        let expression = RegexBuilder::new(&source).case_insensitive(ignores_case).build().unwrap();
        let mut builder = PatternsBuilder::default();
        builder.add_expression(&source, ignores_case).unwrap();
        let value = Observable::parse(Family::Domain, &name).unwrap();
        proptest::prop_assert_eq!(builder.finish(Vec::new()).unwrap().matches(&value), expression.is_match(&name));
    }
}
