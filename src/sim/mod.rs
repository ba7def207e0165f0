//! Simulates the service over HTTP on loopback, for `iocsync demo` and the tests.
//!
//! The simulator is written from the specification and the published captures. It uses nothing from the rest of the
//! crate, so it can catch the client's mistakes. Each unknown about the real service is a field of [`Switches`].
//!
//! This module is public only so that the integration tests can use it. It is hidden from the API docs, and may change
//! in any release.

mod account;
mod faults;
mod feeds;
mod reply;
mod routes;
pub mod story;
mod switches;
pub mod traffic;
mod world;

use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use faults::Fault;
pub use switches::Switches;
pub use world::{Tier, World};

/// The API key that the simulator accepts by default.
pub const KEY: &str = "tc_live_simulated0123456789";
/// The path prefix of the API.
pub const ROOT: &str = "/api/public/v1";

/// A running server. Dropping the simulator stops the server.
pub struct Simulator {
    world: Arc<Mutex<World>>,
    pub address: SocketAddr,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl Simulator {
    /// Starts a server on a free loopback port.
    pub fn start(world: World) -> std::io::Result<Self> {
        Self::listen(world, ([127, 0, 0, 1], 0).into())
    }

    /// Starts a server with its own thread and runtime, so that both synchronous and async callers can use it.
    pub fn listen(world: World, address: SocketAddr) -> std::io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let world = Arc::new(Mutex::new(world));
        let app = axum::Router::new().fallback(routes::handle).with_state(world.clone());
        let (stop, stopped) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            runtime.block_on(async {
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

    /// Locks the simulated state. Requests wait until the guard is dropped.
    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
