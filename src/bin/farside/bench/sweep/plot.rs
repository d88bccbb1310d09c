//! A sweep as an SVG picture: latency and bandwidth side by side.

use farside::Transport;
use plotters::{coord::Shift, prelude::*};

use super::Point;
use crate::{error::Result, units};

/// From Okabe and Ito's palette for colour-blind readers.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];

struct Panel {
    title: String,
    /// The line, and the other edge of the band beside it.
    figures: fn(&Point) -> [f64; 2],
    label: fn(f64) -> String,
}

pub(super) fn draw(points: &[Point], transport: Transport) -> Result<String> {
    let panels = [
        Panel {
            title: format!("Time one way over {transport}: median, shaded to 99%"),
            figures: |point| [point.p50_ns, point.p99_ns],
            label: units::time,
        },
        Panel {
            title: "Bandwidth at those times".into(),
            figures: |point| [point.p50_ns, point.p99_ns].map(|ns| point.bytes as f64 / ns * 1e9),
            label: units::rate,
        },
    ];
    let mut svg = String::new();
    let picture = SVGBackend::with_string(&mut svg, (1100, 440)).into_drawing_area();
    picture.fill(&WHITE)?;
    for (area, panel) in picture.split_evenly((1, 2)).into_iter().zip(&panels) {
        panel.draw(&area, points)?;
    }
    picture.present()?;
    drop(picture);
    Ok(svg)
}

impl Panel {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>, points: &[Point]) -> Result<()> {
        let powers = || points.iter().flat_map(self.figures).map(f64::log10);
        let low = powers().fold(f64::MAX, f64::min).floor();
        let high = powers().fold(low + 1.0, f64::max).ceil();
        let largest = points.iter().map(|point| point.bytes).fold(16, usize::max);
        let sizes = (8.0..largest as f64).log_scale().base(2.0);
        let values = (10_f64.powf(low)..10_f64.powf(high)).log_scale();
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, ("sans-serif", 19))
            .margin(14)
            .margin_right(30)
            .x_label_area_size(28)
            .y_label_area_size(78)
            .build_cartesian_2d(sizes, values)?;
        chart
            .configure_mesh()
            .label_style(("sans-serif", 15))
            .bold_line_style(BLACK.mix(0.12))
            .light_line_style(TRANSPARENT)
            .x_labels(7)
            .x_label_formatter(&|&bytes| units::bytes(bytes.round() as usize))
            .y_label_formatter(&|&value| (self.label)(value))
            .draw()?;
        for series in points.chunk_by(|a, b| a.call == b.call && a.bytes < b.bytes) {
            let colour = COLOURS[series[0].call as usize];
            let edge = |edge: usize| {
                let place = move |it: &Point| (it.bytes as f64, (self.figures)(it)[edge]);
                series.iter().map(place)
            };
            let band: Vec<_> = edge(0).chain(edge(1).rev()).collect();
            chart.draw_series([Polygon::new(band, colour.mix(0.15))])?;
            let line = PathElement::new(Vec::from_iter(edge(0)), colour.stroke_width(2));
            let key = move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2));
            chart.draw_series([line])?.label(series[0].call.to_string()).legend(key);
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperLeft).label_font(("sans-serif", 15));
        legend.background_style(WHITE.mix(0.8)).draw()?;
        Ok(())
    }
}
