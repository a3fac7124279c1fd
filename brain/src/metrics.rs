//! Prometheus metrics. This replica's own are atomic counters; the system's are read from the database at a scrape.

use std::{sync::LazyLock, time::Instant};

use prometheus::{
    GaugeVec, Histogram, HistogramVec, IntCounter, IntCounterVec, Opts, Registry, TextEncoder, histogram_opts,
    register_histogram, register_histogram_vec, register_int_counter_vec,
};
use tracing::Instrument;

use crate::{
    brain::Brain,
    model::{Failure, Reply},
    states::RoleName,
    store::vitals,
};

fn counters(name: &str, help: &str, labels: &[&str]) -> IntCounterVec {
    register_int_counter_vec!(format!("manyhands_{name}_total"), help, labels).expect("a valid, new metric")
}

/// For each class of status. They are looked up once, so that a request takes no lock.
static REQUESTS: LazyLock<[IntCounter; 5]> = LazyLock::new(|| {
    let all = counters("http_requests", "Requests that this replica has answered.", &["status"]);
    ["1xx", "2xx", "3xx", "4xx", "5xx"].map(|class| all.with_label_values(&[class]))
});
static REQUEST_TIME: LazyLock<Histogram> = LazyLock::new(|| {
    let buckets = vec![0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0];
    register_histogram!("manyhands_http_request_seconds", "Time to answer a request.", buckets).expect("valid")
});
static REFUSED: LazyLock<IntCounterVec> =
    LazyLock::new(|| counters("refused", "Requests and connections that were over a limit.", &["limit"]));
static CALLS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counters("model_calls", "Model calls that this replica has made.", &["role", "outcome"]));
static TOKENS: LazyLock<IntCounterVec> =
    LazyLock::new(|| counters("model_tokens", "Tokens of those calls. Input includes cached.", &["role", "kind"]));
static CALL_TIME: LazyLock<HistogramVec> = LazyLock::new(|| {
    let buckets = vec![0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0];
    register_histogram_vec!(
        histogram_opts!("manyhands_model_call_seconds", "Time of a model call.", buckets),
        &["role"]
    )
    .expect("valid")
});

/// Each with its label, if it has one, and the label's values that read 0 when there is none.
#[rustfmt::skip]
const GAUGES: [(&str, &str, &str, &[&str]); 11] = [
    ("tickets_open", "Tickets that have not ended.", "stage", &["waiting_for_machine", "working", "asking", "parked"]),
    ("machines", "Machines.", "state", &["online", "offline", "pending", "revoked"]),
    ("sessions", "Sessions that have work to do.", "state", &["running", "queued", "waiting"]),
    ("triggers_waiting", "Triggers that are not yet decided.", "at", &[]),
    ("posts", "Posts that are not sent.", "state", &[]),
    ("incidents_open", "What the Watchdog finds wrong now.", "kind", &[]),
    ("replicas", "Replicas that are alive.", "", &[]),
    ("watchdog_up", "Whether the Watchdog runs.", "", &[]),
    ("database_up", "Whether this replica reaches the database.", "", &[]),
    ("links", "Hands whose socket this replica holds.", "", &[]),
    ("draining", "Whether this replica has been told to stop.", "", &[]),
];

pub fn request(status: u16, began: Instant) {
    REQUESTS[usize::from(status / 100).clamp(1, 5) - 1].inc();
    REQUEST_TIME.observe(began.elapsed().as_secs_f64());
}

pub fn refused(limit: &str) {
    REFUSED.with_label_values(&[limit]).inc();
}

/// Counts, times and traces a model call.
pub async fn model_call(role: RoleName, call: impl Future<Output = Result<Reply, Failure>>) -> Result<Reply, Failure> {
    let (role, began) = (role.as_str(), Instant::now());
    let result = call.instrument(tracing::info_span!("model_call")).await;
    CALL_TIME.with_label_values(&[role]).observe(began.elapsed().as_secs_f64());
    match &result {
        Ok(Reply { usage, .. }) => {
            CALLS.with_label_values(&[role, "ok"]).inc();
            for (kind, count) in [("input", usage.input), ("cached", usage.cache_read), ("output", usage.output)] {
                TOKENS.with_label_values(&[role, kind]).inc_by(count);
            }
        }
        Err(failure) => CALLS.with_label_values(&[role, &format!("{:?}", failure.kind).to_lowercase()]).inc(),
    }
    result
}

/// The text format. Without the database, the system's gauges are left out.
pub async fn render(brain: &Brain) -> prometheus::Result<String> {
    let read = async { vitals::gauges(&mut *brain.db.conn().await?).await }.await;
    let own = [
        ("database_up", f64::from(read.is_ok())),
        ("links", brain.links.count() as f64),
        ("draining", f64::from(brain.life.is_draining())),
    ];
    let mut values = read.unwrap_or_default();
    let has_database = !values.is_empty();
    values.extend(own.map(|(name, value)| (name.into(), String::new(), value)));

    let registry = Registry::new();
    for (name, help, label, usual) in GAUGES {
        let width = usize::from(!label.is_empty());
        let gauge = GaugeVec::new(Opts::new(format!("manyhands_{name}"), help), &[label][..width])?;
        usual.iter().filter(|_| has_database).for_each(|value| gauge.with_label_values(&[value]).set(0.0));
        for (_, label, value) in values.iter().filter(|(known, ..)| known == name) {
            gauge.with_label_values(&[label][..width]).set(*value);
        }
        registry.register(Box::new(gauge))?;
    }
    TextEncoder::new().encode_to_string(&[prometheus::gather(), registry.gather()].concat())
}
