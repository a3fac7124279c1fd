//! The end-to-end tests, one module for each topic. They are one binary so that they link once and share a Postgres.

mod brain;
mod chat;
mod cli;
mod enrollment;
mod failover;
mod github;
mod hand;
mod harness;
mod held;
mod http;
mod link;
mod main_job;
#[macro_use]
mod models;
mod operations;
mod panel;
mod secrets;
mod tls;
mod up;
mod workers;
