//! Which addresses may be dialled for an allowed name. Whoever controls a name's DNS can point it anywhere.

use std::net::{IpAddr, Ipv4Addr};

use crate::policy::{Destination, Host, Policy};

/// Keeps the addresses that are public or that the owner named. With none left, the error is the first one refused.
pub fn admitted(policy: &Policy, repo: &str, found: &[IpAddr], port: u16) -> Result<Vec<IpAddr>, Destination> {
    let at = |address: IpAddr| Destination { host: Host::Address(address.to_canonical()), port };
    let kept: Vec<_> = found.iter().copied().filter(|it| is_public(*it) || policy.admits(repo, &at(*it))).collect();
    match found.first() {
        Some(first) if kept.is_empty() => Err(at(*first)),
        _ => Ok(kept),
    }
}

pub fn is_public(address: IpAddr) -> bool {
    let embedded = |high: u16, low: u16| is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        IpAddr::V4(address) => !matches!(
            address.octets(),
            [0 | 10 | 127 | 224.., ..]
                | [100, 64..=127, ..]
                | [169, 254, ..]
                | [172, 16..=31, ..]
                | [192, 0, 0, _]
                | [192, 168, ..]
                | [198, 18 | 19, ..]
                // Azure's own services, which only its machines reach.
                | [168, 63, 129, 16]
        ),
        IpAddr::V6(address) => match address.segments() {
            // NAT64 and 6to4 lead to an IPv4 address, and Teredo hides one.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
            [0x2001, 0, ..] => false,
            [first, ..] => (0x2000..0x4000).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> Vec<IpAddr> {
        list.split_whitespace().map(|text| text.parse().unwrap()).collect()
    }

    #[test]
    fn private_and_link_local_addresses_are_not_public_in_any_spelling() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 100.127.255.255 127.0.0.1 127.9.9.9 169.254.169.254 172.16.0.1 \
            172.31.255.255 192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 fe80::1 \
            fc00::1 fd00:ec2::254 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::169.254.169.254 64:ff9b:1::1 \
            2002:c0a8:101::1 2001::1";
        addresses(private).into_iter().for_each(|address| assert!(!is_public(address), "{address}"));
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 192.169.0.1 \
            223.255.255.255 2600::1 ::ffff:11.0.0.1 64:ff9b::11.0.0.1 2002:b00:1::1";
        addresses(public).into_iter().for_each(|address| assert!(is_public(address), "{address}"));
    }

    #[test]
    fn a_private_address_is_dialled_only_if_the_owner_named_that_very_one() {
        let text = "allow = ['wiki.example', '10.0.0.5:443']\n[repos.app]\nsource = '/app'";
        let policy: Policy = crate::policy::parse_toml(text).unwrap();
        let check = |found, port| admitted(&policy, "app", &addresses(found), port).map_err(|it| it.to_string());
        assert_eq!(check("10.0.0.6 11.0.0.1 fe80::1", 443), Ok(addresses("11.0.0.1")));
        assert_eq!(check("10.0.0.6 ::ffff:10.0.0.5", 443), Ok(addresses("::ffff:10.0.0.5")));
        assert_eq!(check("10.0.0.5", 80), Err("10.0.0.5:80".into()));
        assert_eq!(check("169.254.169.254 127.0.0.1", 443), Err("169.254.169.254:443".into()));
    }
}
