//! The proxy's own connections: directly, or through the proxy that the daemon's environment names.

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Result, anyhow};
use futures_util::future::select_ok;
use http::{HeaderValue, Uri};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::{
    net::{TcpStream, lookup_host},
    task::spawn_local,
    time::{sleep, timeout},
};

use super::{Caller, address, caller::Failure};
use crate::{
    link::transport::{self, Stream},
    policy::{Destination, Host, LOCALHOST},
};

const DEADLINE: Duration = Duration::from_secs(30);
/// The head start that each address has on the next.
const STAGGER: Duration = Duration::from_millis(250);

/// Where requests go, whatever their headers say.
#[derive(Clone, PartialEq)]
pub struct Origin {
    pub destination: Destination,
    pub is_tls: bool,
}

pub struct Upstream {
    pub origin: Origin,
    pub sender: http1::SendRequest<Incoming>,
    /// Plain HTTP is handed to an upstream proxy as whole URLs, with these credentials.
    pub through_proxy: Option<Option<HeaderValue>>,
}

/// Bytes to and from a destination that has been admitted.
pub async fn tunnel(caller: &Caller, wanted: &Destination) -> Result<TcpStream, Failure> {
    in_time(wanted, async {
        let target = uri("https", wanted)?;
        match transport::proxy_for(&target)?.filter(|_| !wanted.host.is_loopback()) {
            Some(proxy) => Ok(transport::tunnel(&proxy, target).await?),
            None => directly(caller, wanted).await,
        }
    })
    .await
}

pub async fn http(caller: &Caller, origin: &Origin) -> Result<Upstream, Failure> {
    let wanted = &origin.destination;
    let mut through_proxy = None;
    let connect = async {
        if origin.is_tls {
            let name = ServerName::try_from(wanted.host.without_brackets()).context("it is not a name for TLS")?;
            let secured = caller.proxy.connector()?.connect(name, tunnel(caller, wanted).await?).await;
            let advice = "If its certificate is from a private CA, the machine's owner can name that in HAND_CA_FILE";
            return Ok(Box::new(secured.map_err(|error| anyhow!("TLS failed: {error}. {advice}"))?) as Box<dyn Stream>);
        }
        let Some(proxy) = transport::proxy_for(&uri("http", wanted)?)?.filter(|_| !wanted.host.is_loopback()) else {
            return Ok(Box::new(directly(caller, wanted).await?));
        };
        through_proxy = Some(proxy.basic_auth().cloned());
        Ok(Box::new(transport::directly(proxy.uri().clone()).await.context("the upstream proxy gave no connection")?))
    };
    let stream = in_time(wanted, connect).await?;
    let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.context("HTTP did not start")?;
    spawn_local(connection);
    Ok(Upstream { origin: origin.clone(), sender, through_proxy })
}

/// The name is looked up once, and only the addresses that were checked are dialled.
async fn directly(caller: &Caller, wanted: &Destination) -> Result<TcpStream, Failure> {
    let found: Vec<IpAddr> = match &wanted.host {
        Host::Localhost => LOCALHOST.into(),
        Host::Address(address) => vec![*address],
        Host::Name(name) => {
            lookup_host((name.as_str(), 0)).await.map_err(anyhow::Error::new)?.map(|it| it.ip()).collect()
        }
    };
    let addresses = address::admitted(&caller.proxy.policy(), &caller.actor.repo, &found, wanted.port)
        .map_err(|it| caller.refuse_host(&it, &format!("{} leads to the private address {}", wanted.host, it.host)))?;
    if addresses.is_empty() {
        return Err(anyhow!("it has no address").into());
    }
    let attempts = addresses.into_iter().zip(0..).map(|(address, turn)| {
        Box::pin(async move {
            if turn > 0 {
                sleep(STAGGER * turn).await;
            }
            let stream = TcpStream::connect((address, wanted.port)).await?;
            stream.set_nodelay(true).map(|()| stream)
        })
    });
    Ok(select_ok(attempts).await.map_err(anyhow::Error::new)?.0)
}

async fn in_time<T>(wanted: &Destination, work: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
    let late = || Err(anyhow!("no answer in {} seconds", DEADLINE.as_secs()).into());
    let mut result = timeout(DEADLINE, work).await.unwrap_or_else(|_| late());
    let lead = format!("{wanted} is allowed and cannot be reached: ");
    if let Err(failure) = &mut result
        && failure.status.is_server_error()
        && !failure.why.starts_with(&lead)
    {
        failure.why.insert_str(0, &lead);
    }
    result
}

fn uri(scheme: &str, wanted: &Destination) -> Result<Uri> {
    Ok(format!("{scheme}://{wanted}").parse()?)
}
