//! Builds HTML. Text becomes [`Html`] only by being escaped, so text from a feed cannot inject markup.

use std::fmt;

use crate::sys::text::printable;

const MAX_TEXT_CHARS: usize = 600;

/// Markup that is safe to send.
#[derive(Default)]
pub struct Html(String);

impl Html {
    /// Returns a single space. Converting `" "` would give nothing, since conversion trims the text.
    pub fn space() -> Self {
        Self(" ".into())
    }
}

impl<T: AsRef<str>> From<T> for Html {
    fn from(text: T) -> Self {
        let text = printable(text.as_ref(), MAX_TEXT_CHARS);
        Self(text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;"))
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl fmt::Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `start_tag` is an element's name with any attributes. It is not escaped, so it must never hold outside text.
pub fn element(start_tag: &str, content: impl Into<Html>) -> Html {
    let name = start_tag.split(' ').next().unwrap_or_default();
    Html(format!("<{start_tag}>{}</{name}>", content.into()))
}

/// Builds an element that has several children.
pub fn container(start_tag: &str, children: impl IntoIterator<Item = Html>) -> Html {
    element(start_tag, Html::from_iter(children))
}

pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [Html; N]>) -> Html {
    let mut children = vec![container("tr", headings.map(|heading| element("th", heading)))];
    for cells in rows {
        children.push(container("tr", cells.map(|cell| element("td", cell))));
    }
    container("table", children)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::testing::seeded(500))]

    #[test]
    fn text_reads_back_from_an_element_and_from_an_attribute(text in r#"a([<>&"'é]|amp;|#60;|]]){0,10}a"#) {
        let Html(escaped) = Html::from(&text);
        let markup = format!("<p title=\"{escaped}\">{escaped}</p>");
        let document = roxmltree::Document::parse(&markup).unwrap();
        let element = document.root_element();
        proptest::prop_assert_eq!([element.text(), element.attribute("title")], [Some(text.as_str()); 2]);
    }
}
