//! A simulated upstream, served over HTTP on loopback, for `iocsync demo` and the tests.
//!
//! It is written from the specification and the published captures, and uses nothing from the rest of the crate, so it
//! can catch the client's mistakes. What nobody knows about the real service is a [`Switches`] field.

mod account;
mod faults;
mod feeds;
mod routes;
pub mod story;
pub mod traffic;
mod world;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use faults::Fault;
pub use world::{Switches, Tier, World};

pub const KEY: &str = "tc_live_simulated0123456789";
pub const ROOT: &str = "/api/public/v1";

/// Serves until it is dropped.
pub struct Simulator {
    world: Arc<Mutex<World>>,
    pub address: SocketAddr,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl Simulator {
    pub fn start(world: World) -> std::io::Result<Self> {
        Self::listen(world, ([127, 0, 0, 1], 0).into())
    }

    /// It has a thread and a runtime of its own, so it works the same under any caller.
    pub fn listen(world: World, address: SocketAddr) -> std::io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let (address, world) = (listener.local_addr()?, Arc::new(Mutex::new(world)));
        let app = axum::Router::new().fallback(routes::handle).with_state(world.clone());
        let (stop, stopped) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                tokio::select! {
                    served = axum::serve(tokio::net::TcpListener::from_std(listener)?, app) => served,
                    _ = stopped => Ok(()),
                }
            })
        });
        Ok(Self { world, address, _stop: stop })
    }

    pub fn base_url(&self) -> String {
        format!("http://{}{ROOT}", self.address)
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
