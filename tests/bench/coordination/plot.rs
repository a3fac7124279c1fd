//! Arrivals against completions, as SVG.

const MINUTES: f64 = 50.0;
const COUNT: usize = 20;

fn x(minutes: f64) -> f64 {
    50.0 + minutes / MINUTES * 560.0
}

fn y(count: usize) -> f64 {
    250.0 - count as f64 / COUNT as f64 * 220.0
}

/// Each series is a name, a colour and the simulated seconds at which its count rises.
pub fn render(series: [(&str, &str, Vec<f64>); 2]) -> String {
    let mut parts = vec![r#"<rect width="640" height="290" fill="white"/>"#.to_owned()];
    for count in (0..=COUNT).step_by(5) {
        let y = y(count);
        parts.push(format!(
            r##"<path d="M50 {y}H610" stroke="#ddd"/><text x="42" y="{}" text-anchor="end">{count}</text>"##,
            y + 4.0
        ));
    }
    for minutes in (0..=MINUTES as usize).step_by(10) {
        parts.push(format!(r#"<text x="{}" y="270" text-anchor="middle">{minutes} min</text>"#, x(minutes as f64)));
    }
    for (row, (name, colour, mut times)) in series.into_iter().enumerate() {
        times.sort_by(f64::total_cmp);
        let steps: String =
            (1..).zip(times).map(|(count, at)| format!("H{:.1}V{:.1}", x(at / 60.0), y(count))).collect();
        parts.push(format!(r#"<path d="M50 250{steps}H610" fill="none" stroke="{colour}" stroke-width="2"/>"#));
        parts.push(format!(r#"<text x="60" y="{}" fill="{colour}">{name}</text>"#, 48 + row * 18));
    }
    let head =
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 640 290" font-family="sans-serif" font-size="13">"#;
    format!("{head}\n{}\n</svg>\n", parts.join("\n"))
}
