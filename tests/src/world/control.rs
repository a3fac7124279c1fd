//! Setting a world's Policy and its time.

use reqwest::Method;
use serde_json::{Value, json};

use super::{Response, World};

impl World {
    pub async fn apply_policy(&self, toml: &str) -> Value {
        Response::to(self.request(Method::PUT, "/api/policy").json(&json!({"source": toml}))).await.expect(200)
    }

    /// Puts the brain's timers this far ahead of the real time, such as `2 hours`.
    pub async fn shift_clock(&self, interval: &str) {
        let sql = format!(
            "CREATE OR REPLACE FUNCTION clock() RETURNS timestamptz LANGUAGE sql STABLE
             AS $$SELECT now() + interval '{interval}'$$"
        );
        sqlx::raw_sql(sqlx::AssertSqlSafe(sql)).execute(&self.db.pool).await.expect("a valid interval");
    }

    /// The clock runs on from this time, such as `2030-05-01 12:00Z`.
    pub async fn set_clock(&self, time: &str) {
        let ahead = sqlx::query_scalar("SELECT extract(epoch FROM $1::timestamptz - now())::float8").bind(time);
        let seconds: f64 = ahead.fetch_one(&self.db.pool).await.expect("a valid time");
        self.shift_clock(&format!("{seconds} seconds")).await;
    }
}
