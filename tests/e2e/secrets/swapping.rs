//! What happens to requests to a host that has a secret bound, and to their answers.

use manyhands_tests::hand::*;

use super::*;

#[tokio::test]
async fn a_placeholder_is_swapped_in_headers_and_nowhere_else() {
    let (mut rig, ticket, site) = bound(&[]).await;
    for call in [CURL, "curl -sS -u me:$TOKEN", &format!("{CURL} --noproxy ''"), &format!("{CURL} --http1.0")] {
        assert_says(&rig.sh(&ticket, &format!("{call} $SITE/user")).await, "owner");
    }
    let twice =
        format!("{CURL} -o /dev/null -o /dev/null -w '%{{http_code}}:%{{num_connects}} ' $SITE/user $SITE/user");
    assert_eq!(rig.sh(&ticket, &twice).await, "200:1 200:0");

    let placeholder =
        rig.sh(&ticket, "curl -s -H \"X-Key: $TOKEN\" -d $TOKEN -o /dev/null $SITE/$TOKEN; echo $TOKEN").await;
    let request = site.requests().pop().unwrap();
    assert_says(&request, &format!("\"x-key\": \"{VALUE}\""));
    assert_eq!((request.matches(VALUE).count(), request.matches(&placeholder).count()), (1, 2), "{request}");

    add_secret(&rig, &["PLAIN", "--host", &site.plain.to_string()], VALUE).await.ok();
    assert_says(&rig.sh(&ticket, &format!("curl -sS -u me:$PLAIN http://{}/user", site.plain)).await, "owner");
}

#[tokio::test]
async fn an_echoed_secret_is_scrubbed_before_the_sandbox_has_it() {
    let (mut rig, ticket, site) = bound(&[]).await;
    // Read from the clone, so that the redactor of output has no part in it.
    let mut fetch = async |command: String| {
        rig.sh(&ticket, &format!("{{ {command}; }} >answer")).await;
        String::from_utf8_lossy(&std::fs::read(rig.clone_of(&ticket).join("answer")).unwrap()).into_owned()
    };
    let mark = format!("Bearer {:*<1$}", "[redacted:TOKEN]", VALUE.len());
    for manner in ["plain", "gzip", "deflate", "drip"] {
        for options in ["", "--compressed"] {
            let answer = fetch(format!("{CURL} -i {options} $SITE/echo?as={manner}")).await;
            assert_says(&answer, &format!("x-echo: {mark}\r\n"));
            assert!(answer.ends_with(&format!("you sent {mark}.")), "{answer}");
        }
    }
    for call in [
        format!("{CURL} $SITE/echo?as=base64"),
        format!("{CURL} $SITE/echo?as=hex"),
        "curl -u me:$TOKEN $SITE/echo".into(),
    ] {
        assert_says(&fetch(call).await, "[redacted:TOKEN]*****");
    }
    for manner in ["br", "gzip,gzip"] {
        assert_says(&fetch(format!("{CURL} $SITE/echo?as={manner}")).await, "cannot be checked for secrets");
    }
    fetch(format!("{CURL} --compressed --range 9-12 $SITE/echo")).await;
    let request = site.requests().pop().unwrap();
    assert!(!request.contains("range") && request.contains("\"accept-encoding\": \"gzip\""), "{request}");
}

#[tokio::test]
async fn a_download_from_a_bound_host_is_unchanged() {
    let (mut rig, ticket, site) = bound(&[]).await;
    let mut random = fastrand::Rng::with_seed(4);
    let mut content: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(3 << 20).collect();
    content.extend(format!(" ghp_{} {}", "a".repeat(36), &VALUE[..20]).bytes());
    std::fs::write(site.folder().join("big"), &content).unwrap();
    rig.sh(&ticket, &format!("{CURL} -O $SITE/big")).await;
    assert!(std::fs::read(rig.clone_of(&ticket).join("big")).unwrap() == content);
    assert_says(&rig.sh(&ticket, &format!("{CURL} -I $SITE/big")).await, &format!("content-length: {}", content.len()));
}

#[tokio::test]
async fn neither_a_redirect_nor_a_false_host_header_takes_a_secret_elsewhere() {
    let (mut rig, ticket, site) = bound(&[]).await;
    let other = Site::start(TestCa::create()).await;
    rig.machine.cli(&["allow", &other.plain.to_string()]).await.ok();
    let (bound, elsewhere) = (site.tls, other.plain);

    let follow = format!("{CURL} -g --location-trusted \"$SITE/redirect?to=http://{elsewhere}/open%3FECHO\"");
    assert_eq!(rig.sh(&ticket, &follow).await, "open to all");
    for options in ["", "--noproxy ''"] {
        rig.sh(&ticket, &format!("{CURL} {options} -H 'Host: {bound}' http://{elsewhere}/open")).await;
    }
    assert!(other.requests().iter().all(|it| it.contains("Bearer mh_placeholder_") && !it.contains(VALUE)));
    assert_eq!(other.requests().len(), 2);

    for lie in ["-H 'Host: other.test'", "-H Host:", "--request-target https://other.test/user"] {
        assert_says(&rig.sh(&ticket, &format!("{CURL} {lie} $SITE/user")).await, "must name that host");
    }
    assert_eq!(site.requests().len(), 1);
}

#[tokio::test]
async fn a_secret_is_not_sent_to_a_host_that_cannot_prove_its_name() {
    let (mut rig, ticket, _site) = bound(&[]).await;
    let impostor = Site::start(TestCa::create()).await;
    add_secret(&rig, &["TOKEN", "--host", &impostor.tls.to_string()], VALUE).await.ok();
    assert_says(&rig.sh(&ticket, &format!("{CURL} -k https://{}/user", impostor.tls)).await, "TLS failed");
    assert!(impostor.requests().is_empty());
}

#[tokio::test]
async fn a_secret_can_be_limited_by_method_and_path() {
    let (mut rig, ticket, site) = bound(&["--method", "get,head", "--path", "/repos/calc"]).await;
    assert_says(&rig.sh(&ticket, &format!("{CURL} $SITE/repos/calc/user?a=..")).await, "owner");
    assert_eq!(rig.sh(&ticket, "curl -sS -X POST $SITE/open").await, "open to all");
    for rest in [
        "$SITE/user",
        "$SITE/repos/calculator/user",
        "--path-as-is $SITE/repos/calc/../../user",
        "-X DELETE $SITE/repos/calc/user",
        "-H 'X-HTTP-Method-Override: DELETE' $SITE/repos/calc/user",
    ] {
        assert_says(&rig.sh(&ticket, &format!("{CURL} {rest}")).await, "(only GET, HEAD; only /repos/calc)");
    }
    assert_eq!(site.requests().len(), 2);
}
