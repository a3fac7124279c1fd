//! One server, over standard input and output or over HTTP.

use std::{
    env,
    fs::{self, File},
    io::{Read, Seek, SeekFrom},
    rc::Rc,
};

use anyhow::{Context, Result, anyhow};
use reqwest::{Certificate, redirect};
use rmcp::{
    RoleClient,
    model::{ClientConfig, Implementation, ProtocolVersion},
    service::{ClientLifecycleMode, ClientServiceExt, RunningService},
    transport::{
        IntoTransport, StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use tokio::time::timeout;
use url::Url;

use crate::{policy::McpServer, runner::process::Processes};

const LAST_WORDS_BYTES: u64 = 2000;

type Client = RunningService<RoleClient, ClientConfig>;

pub struct Connection {
    pub client: Client,
    server: McpServer,
    process: Option<Process>,
}

/// Dropping it ends the server's whole tree.
struct Process {
    processes: Rc<Processes>,
    id: u64,
    errors: File,
}

impl Connection {
    pub async fn open(processes: &Rc<Processes>, id: u64, name: &str, server: &McpServer) -> Result<Self> {
        let mut process = None;
        let client = async {
            if let Some(url) = &server.url {
                return greet(over_http(url, server)?).await;
            }
            let log = env::temp_dir().join(format!("mcp-{name}.log"));
            let pipes =
                processes.start_server(id, server.command.as_deref().unwrap_or_default(), File::create(&log)?)?;
            process = Some(Process { processes: processes.clone(), id, errors: File::open(log)? });
            greet(pipes).await
        };
        let client =
            timeout(server.deadline(), client).await.unwrap_or_else(|_| Err(anyhow!("it did not answer in time")));
        let client = client.map_err(|error| anyhow!("{error}{}", last_words(&process)))?;
        Ok(Self { client, server: server.clone(), process })
    }

    /// False once it has ended, or the owner has changed its entry.
    pub fn serves_as(&self, server: &McpServer) -> bool {
        self.server == *server && !self.client.is_transport_closed()
    }

    /// Empty, or the rest of a message.
    pub fn last_words(&self) -> String {
        last_words(&self.process)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.processes.kill_where(|id, _| id == self.id);
    }
}

fn last_words(process: &Option<Process>) -> String {
    let read = |mut file: &File| {
        let (start, mut bytes) = (file.metadata().ok()?.len().saturating_sub(LAST_WORDS_BYTES), Vec::new());
        file.seek(SeekFrom::Start(start)).and_then(|_| file.take(LAST_WORDS_BYTES).read_to_end(&mut bytes)).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // From the start of a line, so that no word is left in part.
        let whole = if start > 0 { text.split_once('\n')?.1 } else { &text }.trim();
        (!whole.is_empty()).then(|| format!(". It last printed:\n{whole}"))
    };
    process.as_ref().and_then(|process| read(&process.errors)).unwrap_or_default()
}

async fn greet<E, A>(transport: impl IntoTransport<RoleClient, E, A>) -> Result<Client>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let ourselves = ClientConfig::new(Default::default(), Implementation::new("manyhands", env!("CARGO_PKG_VERSION")));
    let lifecycle =
        ClientLifecycleMode::Auto { preferred_versions: vec![ProtocolVersion::V_2026_07_28], legacy_version: None };
    Ok(ourselves.serve_with_lifecycle(transport, lifecycle).await?)
}

fn over_http(url: &Url, server: &McpServer) -> Result<StreamableHttpClientTransport<reqwest::Client>> {
    let _ = rustls::crypto::CryptoProvider::clone(&crate::link::transport::cryptography()).install_default();
    let roots = Certificate::from_pem_bundle(&fs::read(env::var("SSL_CERT_FILE")?)?)?;
    let client = reqwest::Client::builder().tls_certs_only(roots).redirect(redirect::Policy::none()).build()?;
    let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
    for (name, value) in &server.headers {
        let header = || anyhow::Ok((name.trim().parse()?, expand(value.trim(), |name| env::var(name).ok())?.parse()?));
        config
            .custom_headers
            .extend([header().map_err(|error| anyhow!("its header `{name}` cannot be sent: {error}"))?]);
    }
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// Replaces `$NAME` and `${NAME}`.
fn expand(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut parts = text.split('$');
    let mut whole = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let plain = || part.split_at(part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len()));
        let (name, rest) = part.strip_prefix('{').and_then(|braced| braced.split_once('}')).unwrap_or_else(plain);
        let unset = || format!("${name} is not set. The machine's owner can add it with `hand secret add {name}`");
        whole.extend([&*variable(name).with_context(unset)?, rest]);
    }
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn variables_are_replaced_and_a_missing_one_is_named() {
        let expand = |text| expand(text, |name| (name == "A_1").then(|| "$x".into()));
        assert_eq!(expand("Bearer $A_1, ${A_1}b").unwrap(), "Bearer $x, $xb");
        assert!(expand("$B").unwrap_err().to_string().contains("hand secret add B"));
    }
}
