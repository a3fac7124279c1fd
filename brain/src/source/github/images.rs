//! Files that people attached. Only the forge's own stores are asked, so that no text can aim the brain at a host.

use url::Url;

use super::{Dialect, GitHub, markdown, wire::Message};
use crate::source::{
    Fault,
    attachment::{Attachment, MAX_BYTES, MAX_PER_TRIGGER},
    http,
};

fn is_attachment(web: &Url, url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    if url.origin() == web.origin() {
        let inside = url.path().strip_prefix(web.path().trim_end_matches('/')).unwrap_or_default();
        return ["/user-attachments/", "/attachments/", "/storage/user/"].iter().any(|store| inside.starts_with(store));
    }
    let stores = match web.host_str() {
        Some("github.com") => {
            ["user-images", "private-user-images"].map(|it| format!("{it}.githubusercontent.com")).into()
        }
        other => Vec::from_iter(other.map(|site| format!("media.{site}"))),
    };
    url.scheme() == "https" && url.port().is_none() && stores.iter().any(|store| store == host)
}

/// In the order of the messages, as many as a trigger keeps beside its discussion.
pub async fn fetch(github: &GitHub, path: &str, messages: &[Message]) -> Vec<Attachment> {
    let mut urls: Vec<Url> = Vec::new();
    for message in messages {
        let shown = markdown::images(message.body_html.as_deref().unwrap_or(message.body()));
        let assets = message.assets.iter().flatten().map(|asset| asset.browser_download_url.clone());
        let root = github.web.as_str().trim_end_matches('/');
        for address in shown.into_iter().chain(assets) {
            let url = Url::parse(&address).or_else(|_| format!("{root}/{}", address.trim_start_matches('/')).parse());
            let url = url.ok().filter(|url| is_attachment(&github.web, url));
            if urls.len() < MAX_PER_TRIGGER - 1 {
                urls.extend(url.filter(|url| urls.iter().all(|known| known.path() != url.path())));
            }
        }
    }
    futures_util::future::join_all(urls.into_iter().map(|url| async move {
        let name = url.path().rsplit('/').next().unwrap_or_default().to_owned();
        match download(github, path, url).await {
            Ok(Some(bytes)) => Attachment { name, content: Ok(bytes) },
            Ok(None) => Attachment::too_large(name),
            Err(fault) => Attachment { name, content: Err(fault.line()) },
        }
    }))
    .await
}

/// GitHub signs the address. Gitea wants the token, and so would hand over another repository's file to whoever knows
/// its random name.
async fn download(github: &GitHub, path: &str, url: Url) -> Result<Option<Vec<u8>>, Fault> {
    let wants_token = github.api.dialect == Dialect::Gitea && url.origin() == github.web.origin();
    let token = if wants_token { Some(github.api.token(path).await?) } else { None };
    http::body(http::download(&github.api.http, url, token.as_deref()).await?, MAX_BYTES).await
}

#[test]
fn only_the_forges_own_stores_are_asked() {
    let is_asked = |url: &str| is_attachment(&"https://github.com".parse().unwrap(), &url.parse().unwrap());
    assert!(is_asked("https://github.com/user-attachments/assets/1"));
    assert!(is_asked("https://private-user-images.githubusercontent.com/1.png?jwt=a"));
    for other in [
        "https://example.com/user-attachments/a.png",
        "https://github.com/user-attachments/../login",
        "https://camo.githubusercontent.com/a",
        "http://user-images.githubusercontent.com/a",
        "https://github.com.example.com/attachments/a",
    ] {
        assert!(!is_asked(other), "{other}");
    }
}
