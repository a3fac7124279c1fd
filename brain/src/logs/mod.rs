//! Logs on standard error, as text or JSON, and traces for an OpenTelemetry collector.

mod json;

use anyhow::bail;
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, Registry, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::env;

type Sink = Box<dyn Layer<Registry> + Send + Sync>;

/// Returns what to call before the process ends.
pub fn start(is_server: bool) -> anyhow::Result<impl FnOnce()> {
    let level = env("BRAIN_LOG").unwrap_or("info".into());
    let Ok(level) = level.parse::<Level>() else {
        bail!("BRAIN_LOG is `error`, `warn`, `info` or `debug`, not `{level}`")
    };
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let lines = match env("BRAIN_LOG_FORMAT").map(|format| format.to_lowercase()).as_deref() {
        None | Some("text") => lines.boxed(),
        Some("json") => json::Lines.boxed(),
        Some(other) => bail!("BRAIN_LOG_FORMAT is `text` or `json`, not `{other}`"),
    };
    // A span carries the ids of the lines inside it, so it is kept at every level.
    let wanted = tracing_subscriber::filter::filter_fn(move |it| *it.level() <= level || it.is_span() && is_ours(it));
    let mut sinks = vec![lines.with_filter(wanted.with_max_level_hint(LevelFilter::INFO.max(level.into()))).boxed()];
    let collector = env("OTEL_EXPORTER_OTLP_ENDPOINT").or(env("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"));
    let flush = collector.filter(|_| is_server).map(|_| trace(&mut sinks)).transpose()?;
    tracing_subscriber::registry().with(sinks).init();
    Ok(|| flush.into_iter().for_each(|flush| flush()))
}

fn is_ours(metadata: &tracing::Metadata) -> bool {
    metadata.target().starts_with(env!("CARGO_CRATE_NAME"))
}

#[cfg(feature = "traces")]
fn trace(sinks: &mut Vec<Sink>) -> anyhow::Result<Box<dyn FnOnce()>> {
    use opentelemetry::trace::TracerProvider;
    use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};

    let exporter = opentelemetry_otlp::SpanExporter::builder().with_http().build()?;
    let name = env("OTEL_SERVICE_NAME").unwrap_or("manyhands-brain".into());
    let resource = Resource::builder().with_service_name(name).build();
    let provider = SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(exporter).build();
    // Spans hold ids and times. A log line may quote a provider or a service, and stays here.
    let spans = tracing_subscriber::filter::filter_fn(|it| it.is_span() && is_ours(it));
    sinks.push(tracing_opentelemetry::layer().with_tracer(provider.tracer("brain")).with_filter(spans).boxed());
    Ok(Box::new(move || drop(provider.shutdown())))
}

#[cfg(not(feature = "traces"))]
fn trace(_: &mut Vec<Sink>) -> anyhow::Result<Box<dyn FnOnce()>> {
    eprintln!("warning: no traces are sent, because this brain was built without `--features traces`");
    Ok(Box::new(|| ()))
}
