//! Handles conditional requests for a list, so that a client with a current copy gets 304.

use std::time::SystemTime;

use anyhow::Result;
use axum::http::{HeaderMap, header};
use headers::{ETag, HeaderMapExt, IfModifiedSince, IfNoneMatch, LastModified};

use super::header_text;
use crate::model::Time;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Identity,
    Gzip,
}

/// The `ETag` and `Last-Modified` of one version of a list.
pub struct Validators<'a> {
    md5: &'a str,
    etag: ETag,
    modified: Time,
}

impl<'a> Validators<'a> {
    pub fn new(md5: &'a str, modified: Time, encoding: Encoding) -> Result<Self> {
        let etag = match encoding {
            Encoding::Identity => format!("\"{md5}\""),
            Encoding::Gzip => format!("\"{md5}-gzip\""),
        };
        Ok(Self { md5, etag: etag.parse()?, modified })
    }

    pub fn add_to(&self, response: &mut HeaderMap) {
        response.typed_insert(self.etag.clone());
        response.typed_insert(LastModified::from(self.system_time()));
    }

    /// `If-None-Match` takes precedence over `If-Modified-Since`, as RFC 9110 requires.
    pub fn client_is_current(&self, request: &HeaderMap) -> bool {
        match request.typed_get::<IfNoneMatch>() {
            Some(condition) => !condition.precondition_passes(&self.etag) || self.names_same_content(request),
            None => self.is_unmodified_since(request),
        }
    }

    /// Accepts tags that the standard comparison does not: the tag of the other encoding, and a tag that a client or
    /// a proxy has unquoted or extended. The MD5 alone identifies the content.
    fn names_same_content(&self, request: &HeaderMap) -> bool {
        header_text(request, header::IF_NONE_MATCH).is_some_and(|tags| tags.contains(self.md5))
    }

    fn is_unmodified_since(&self, request: &HeaderMap) -> bool {
        if let Some(condition) = request.typed_get::<IfModifiedSince>() {
            return !condition.is_modified(self.system_time());
        }
        // A script that uses `date -R` sends a numeric time zone, which is not a valid HTTP date.
        let since = header_text(request, header::IF_MODIFIED_SINCE).and_then(Time::from_http_date);
        since.is_some_and(|since| since >= self.modified)
    }

    fn system_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + self.modified.since(Time::EPOCH)
    }
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderName;

    use super::*;

    const MD5: &str = "0123abcd";
    const MODIFIED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

    fn validators(encoding: Encoding) -> Validators<'static> {
        Validators::new(MD5, Time::from_http_date(MODIFIED).unwrap(), encoding).unwrap()
    }

    fn request(name: HeaderName, value: &str) -> HeaderMap {
        HeaderMap::from_iter([(name, value.parse().unwrap())])
    }

    #[test]
    fn a_response_has_both_validators() {
        let mut response = HeaderMap::new();
        validators(Encoding::Gzip).add_to(&mut response);
        assert_eq!(response[header::ETAG], "\"0123abcd-gzip\"");
        assert_eq!(response[header::LAST_MODIFIED], MODIFIED);
    }

    #[test]
    fn either_tag_matches_when_strong_weak_or_unquoted() {
        for encoding in [Encoding::Identity, Encoding::Gzip] {
            let matches =
                |tags: &str| validators(encoding).client_is_current(&request(header::IF_NONE_MATCH, tags));
            for tag in ["0123abcd", "0123abcd-gzip"] {
                assert!(matches(tag));
                assert!(matches(&format!("\"{tag}\"")));
                assert!(matches(&format!("\"other\", W/\"{tag}\"")));
            }
            assert!(matches("*"));
            assert!(!matches("\"other\""));
        }
    }

    #[test]
    fn a_date_matches_unless_it_is_earlier() {
        let matches = |date| {
            validators(Encoding::Identity).client_is_current(&request(header::IF_MODIFIED_SINCE, date))
        };
        assert!(matches(MODIFIED));
        assert!(matches("Sun, 06 Nov 1994 09:49:37 +0100"));
        assert!(!matches("Sun, 06 Nov 1994 08:49:36 GMT"));
        assert!(!matches("yesterday"));
    }

    #[test]
    fn a_date_is_ignored_when_a_tag_is_sent() {
        let mut headers = request(header::IF_MODIFIED_SINCE, MODIFIED);
        headers.extend(request(header::IF_NONE_MATCH, "other"));
        assert!(!validators(Encoding::Identity).client_is_current(&headers));
    }
}
