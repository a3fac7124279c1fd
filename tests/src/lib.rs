//! The harness for end-to-end tests and benchmarks. It drives the built binaries and links none of their code.
//!
//! Helpers panic when they fail, as a test would, and say what they were waiting for.

pub mod browser;
pub mod campaign;
pub mod chat;
pub mod fronts;
pub mod gitea;
pub mod github;
pub mod hand;
pub mod identity;
pub mod mail;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod relay;
pub mod repo;
pub mod tls;
pub mod wait;
pub mod world;

pub use browser::Browser;
pub use identity::{IdentityProvider, Signing};
pub use postgres::Database;
pub use process::{Output, Process, binary, clean_command, run};
pub use proxy::Proxy;
pub use relay::Relay;
pub use repo::SampleRepo;
pub use tls::TestCa;
pub use wait::{eventually, until, within};
pub mod model;
pub use world::{World, fix_and_deliver, text};
