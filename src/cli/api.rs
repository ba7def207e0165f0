//! `iocsync api`

use std::io::Write;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;

use super::{Exit, Invocation, Usage};
use crate::api::{self, Api, Request};
use crate::config::Config;
use crate::fetch::Reply;
use crate::parse;
use crate::schedule::Priority;
use crate::sys::blocking;
use crate::sys::text::count;

#[derive(clap::Args)]
pub struct Args {
    /// The path below `base_url`, with any query, such as '/search?q=lockbit'
    path: String,
    /// The HTTP method [default: GET, or POST with --data]. Only GET is ever repeated
    #[arg(short = 'X', long = "method", value_name = "METHOD")]
    method: Option<String>,
    /// A JSON body; @FILE reads it from a file, and @- from stdin
    #[arg(short, long, value_name = "JSON")]
    data: Option<String>,
    /// Follow the pages, printing each on a line
    #[arg(long, conflicts_with_all = ["method", "data"])]
    all: bool,
    /// Stop after this many pages
    #[arg(long, default_value_t = 20, value_name = "N")]
    max_pages: u64,
}

pub async fn run(args: Args, call: &Invocation) -> Result<Exit> {
    let mut config = Config::clone(&*call.config().await?);
    let mut request = request(&args).await?;
    // A token minted for the sources would lack this endpoint's scope.
    config.api.iter_mut().for_each(api::Settings::use_key_directly);
    let (store, _scratch) = call.store_or_scratch(&config).await?;
    let api = Api::new(config.api.as_ref(), &config.api_needs(), &store)
        .await?
        .context("the config has no `[api]` table")?;
    api.refresh().await?;

    let (mut cost, mut pages) = (0, 0);
    let result = async {
        loop {
            let reply = api.call(&request).await?;
            (cost, pages) = (cost + reply.cost, pages + 1);
            let (paged, asked) = (args.all, request.clone());
            let Some(next) =
                blocking(move || print(&reply, paged).map(|()| next_page(&reply, asked).filter(|_| paged)))
                    .await?
            else {
                return Ok(());
            };
            if pages >= args.max_pages {
                bail!("stopped after {}, and there are more; raise --max-pages", count(pages, "page"));
            }
            request = next;
        }
    }
    .await;
    let left = api
        .account_and_credits()
        .await?
        .1
        .available
        .map(|left| format!(", {left} left today"))
        .unwrap_or_default();
    eprintln!("cost: {}{left}", count(cost, "credit"));
    result.map(|()| Exit::Success)
}

async fn request(args: &Args) -> Result<Request> {
    let (path, query) = args.path.split_once('?').unwrap_or((&args.path, ""));
    let climbs = path.to_lowercase().replace("%2e", ".").split(['/', '\\']).any(|part| part == "..");
    ensure!(
        !path.contains("://") && !climbs,
        Usage("PATH is a path below `base_url`, such as /threats".into())
    );
    let path = format!("/{}", path.trim_start_matches('/'));
    let method = args.method.clone().unwrap_or(if args.data.is_some() { "POST" } else { "GET" }.into());
    let method = Method::from_bytes(method.to_uppercase().as_bytes())
        .map_err(|_| Usage("-X takes a method, such as POST".into()))?;
    let data = args.data.clone();
    let json = blocking(move || match data.as_deref().and_then(|data| data.strip_prefix('@')) {
        Some("-") => Ok(Some(std::io::read_to_string(std::io::stdin())?)),
        Some(file) => crate::sys::text::read(file.as_ref()).map(Some),
        None => Ok(data),
    });
    let json = json.await?;
    if let Some(Err(error)) = json.as_deref().map(serde_json::from_str::<serde::de::IgnoredAny>) {
        bail!(Usage(format!("--data is not JSON: {error}")));
    }
    let query = url::form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    Ok(Request { query, method, json, is_feed: true, ..Request::new(api::priced(&path), Priority::Due) }
        .at(path))
}

fn print(reply: &Reply, on_one_line: bool) -> Result<()> {
    let mut out = std::io::stdout().lock();
    let mut ends_in_newline = true;
    let mut body = std::io::BufReader::new(reply.body.reader()?);
    loop {
        let chunk = std::io::BufRead::fill_buf(&mut body)?;
        let Some(last) = chunk.last() else { break };
        ends_in_newline = *last == b'\n' && !on_one_line;
        // JSON has line breaks only between its tokens.
        chunk.split(|byte| on_one_line && *byte == b'\n').try_for_each(|part| out.write_all(part))?;
        let length = chunk.len();
        std::io::BufRead::consume(&mut body, length);
    }
    Ok(out.write_all(if ends_in_newline { b"" } else { b"\n" }).and_then(|()| out.flush())?)
}

/// A short page is not the last, since a plan may cap pages below `limit`: only a total or an empty page ends them.
fn next_page(reply: &Reply, mut request: Request) -> Option<Request> {
    let text = std::io::read_to_string(reply.body.reader().ok()?).ok()?;
    let mut envelope: parse::Row<'_> = serde_json::from_str(&text).ok()?;
    let (page, offset, total) =
        (envelope.number::<u64>("page"), envelope.number::<u64>("offset"), envelope.number::<u64>("total"));
    let rows = envelope.longest_array().filter(|rows| *rows > 0)? as u64;
    let asked =
        request.query.iter().find(|(name, _)| name == "offset").and_then(|(_, offset)| offset.parse().ok());
    let takes_offset = matches!(request.path.as_str(), "/alerts" | "/mssp/customers");
    let (name, value, seen) = match (page, offset.or(asked).or(takes_offset.then_some(0))) {
        (Some(page), _) => ("page", page + 1, page * rows),
        (None, offset) => ("offset", offset? + rows, offset? + rows),
    };
    request.query.retain(|(key, _)| key != name);
    total.is_none_or(|total| seen < total).then(|| request.with(name, value))
}
