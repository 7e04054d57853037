//! The ratios of the rows that have targets, as bars on a logarithmic scale.

use crate::report::Row;

const LABELS: f64 = 400.0;
const PLOT: f64 = 440.0;
const LINE: f64 = 22.0;
const TOP: f64 = 52.0;
const TICKS: [f64; 7] = [0.25, 1.0, 2.0, 4.0, 10.0, 40.0, 100.0];
const STYLE: &str = "text{font:12px sans-serif;fill:#57606a}line{stroke:#8884}.target{stroke:#57606a;stroke-width:2}\
                     .met{fill:#2f81f7}.missed{fill:#d4820a}\
                     @media(prefers-color-scheme:dark){text{fill:#adb7c2}.target{stroke:#adb7c2}}";

pub(crate) fn draw(rows: &[Row]) -> String {
    let bars: Vec<_> = rows.iter().filter_map(|row| Some((row, row.ratio()?, row.target_ratio()?))).collect();
    let (width, bottom) = (LABELS + PLOT + 70.0, TOP + LINE * bars.len() as f64);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {}\" role=\"img\">\n<style>{STYLE}</style>\n\
         <text x=\"{LABELS}\" y=\"16\">Times better than the peer. The mark is the target; orange misses it.</text>\n",
        bottom + 8.0
    );
    for (tick, x) in TICKS.map(|tick| (tick, place(tick))) {
        svg += &format!(
            "<line x1=\"{x:.0}\" x2=\"{x:.0}\" y1=\"{}\" y2=\"{bottom}\"/><text x=\"{x:.0}\" y=\"{}\" text-anchor=\"middle\">{tick}×</text>\n",
            TOP - 6.0,
            TOP - 12.0
        );
    }
    for (line, (row, ratio, target)) in bars.into_iter().enumerate() {
        let (y, even, end, mark) = (TOP + LINE * line as f64, place(1.0), place(ratio), place(target));
        let class = if ratio >= target { "met" } else { "missed" };
        svg += &format!(
            "<text x=\"{}\" y=\"{baseline}\" text-anchor=\"end\">{}</text>\
             <rect class=\"{class}\" x=\"{:.0}\" y=\"{}\" width=\"{:.0}\" height=\"14\"/>\
             <line class=\"target\" x1=\"{mark:.0}\" x2=\"{mark:.0}\" y1=\"{y}\" y2=\"{}\"/>\
             <text x=\"{:.0}\" y=\"{baseline}\">{ratio:.2}×</text>\n",
            LABELS - 8.0,
            row.work,
            even.min(end),
            y + 2.0,
            (end - even).abs().max(2.0),
            y + 18.0,
            end.max(even).max(mark) + 6.0,
            baseline = y + 13.0,
        );
    }
    svg + "</svg>\n"
}

fn place(ratio: f64) -> f64 {
    let (least, most) = (TICKS[0], TICKS[TICKS.len() - 1]);
    LABELS + PLOT * (ratio.clamp(least, most) / least).log(most / least)
}
