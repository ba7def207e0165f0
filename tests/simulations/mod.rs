//! Tests that run the whole program through weeks of simulated time. They replace its clock, so they are compiled
//! into the library's own tests.

mod month;
mod ten_feeds;
