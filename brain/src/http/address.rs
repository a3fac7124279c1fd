//! Where a request comes from, for a rate limit and for nothing else.

use std::net::{IpAddr, SocketAddr};

use axum::extract::Request;

/// The nearest public address on the request's way, and of an IPv6 one its network. Only our own network's word is taken
/// for an earlier hop. None if there is no such address: then all callers may share a load balancer's, and a limit on
/// that would let one of them shut the others out.
pub fn of(request: &Request) -> Option<Vec<u8>> {
    let peer = request.extensions().get::<SocketAddr>()?.ip();
    let lines = request.headers().get_all("x-forwarded-for").iter().rev();
    let hops = lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map_while(parse);
    Some(match [peer].into_iter().chain(hops).map(|hop| hop.to_canonical()).find(is_public)? {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets()[..8].into(),
    })
}

fn parse(hop: &[u8]) -> Option<IpAddr> {
    let hop = std::str::from_utf8(hop).ok()?.trim();
    hop.parse().ok().or_else(|| Some(hop.parse::<SocketAddr>().ok()?.ip()))
}

fn is_public(address: &IpAddr) -> bool {
    match address {
        // Clusters and tailnets use 100.64.0.0/10.
        IpAddr::V4(it) if matches!(it.octets(), [100, 64..128, ..]) => false,
        IpAddr::V4(it) => !(it.is_loopback() || it.is_private() || it.is_link_local()),
        IpAddr::V6(it) => !(it.is_loopback() || it.is_unique_local() || it.is_unicast_link_local()),
    }
}

#[test]
fn a_caller_cannot_choose_its_address() {
    let from = |peer: &str, forwarded: &str| {
        let peer = SocketAddr::new(peer.parse().unwrap(), 1);
        of(&Request::builder().extension(peer).header("x-forwarded-for", forwarded).body(().into()).unwrap())
    };
    let caller = Some(vec![192, 0, 2, 1]);
    assert_eq!(from("192.0.2.1", "198.51.100.7"), caller);
    assert_eq!(from("::ffff:10.0.0.2", "198.51.100.7, 192.0.2.1:4000, 100.64.0.9"), caller);
    assert_eq!((from("10.0.0.2", ""), from("10.0.0.2", "198.51.100.7, unknown")), (None, None));
    assert_eq!(from("2001:db8::1", ""), from("::1", "2001:db8::2"));
}
