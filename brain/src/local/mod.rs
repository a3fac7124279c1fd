//! What `brain up` keeps and runs beside its replica: a data folder, a private Postgres and a hand.

mod folder;
mod hand;
mod installed;
mod postgres;
mod programs;
mod tether;

pub use folder::{DataFolder, read_latest};
pub use hand::LocalHand;
pub use postgres::Postgres;
pub use programs::as_typed;
