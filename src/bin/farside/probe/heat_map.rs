//! The latency and bandwidth of every pair as an SVG picture. Brighter is better in both.

use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::links::{Link, Links};
use crate::{error::Result, units};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

/// The side of a map, and its corner within its panel.
const SIDE: i32 = 480;
const CORNER: (i32, i32) = (110, 70);
/// With more ranks, a cell has no room for its figure.
const MAX_LABELLED_RANKS: i32 = 8;

struct Map {
    title: &'static str,
    figure: fn(&Link) -> f64,
    label: fn(f64) -> String,
    more_is_better: bool,
}

pub fn draw(links: &Links) -> Result<String> {
    let maps = [
        Map {
            title: "Latency",
            figure: |it| it.latency_ns,
            label: units::time,
            more_is_better: false,
        },
        Map {
            title: "Bandwidth",
            figure: |it| it.bytes_per_second,
            label: units::rate,
            more_is_better: true,
        },
    ];
    let mut svg = String::new();
    let picture = SVGBackend::with_string(&mut svg, (1260, 620)).into_drawing_area();
    picture.fill(&WHITE)?;
    for (area, map) in picture.split_evenly((1, 2)).into_iter().zip(&maps) {
        map.draw(&area, links)?;
    }
    picture.present()?;
    drop(picture);
    Ok(svg)
}

impl Map {
    fn draw(&self, area: &Area<'_>, links: &Links) -> Result<()> {
        let figures = || links.pairs().map(|(.., link)| (self.figure)(link));
        let (low, high) = (figures().fold(f64::MAX, f64::min), figures().fold(0.0, f64::max));
        // At least a decade, so that noise does not look like structure.
        let widening = (10.0 * low / high).max(1.0).sqrt();
        let (low, high) = (low / widening, high * widening);
        let goodness = |share: f64| if self.more_is_better { share } else { 1.0 - share };
        let colour = |share| ViridisRGB::get_color(goodness(share).clamp(0.0, 1.0));

        let ranks = links.hosts.len() as i32;
        let place = |column: i32, row: i32| {
            (CORNER.0 + SIDE * column / ranks, CORNER.1 + SIDE * row / ranks)
        };
        let half = SIDE / ranks / 2;
        for (from, to, link) in links.pairs() {
            let (row, column, figure) = (from as i32, to as i32, (self.figure)(link));
            let (share, (x, y)) = ((figure / low).ln() / (high / low).ln(), place(column, row));
            let corners = [(x, y), place(column + 1, row + 1)];
            area.draw(&Rectangle::new(corners, colour(share).filled()))?;
            if ranks <= MAX_LABELLED_RANKS {
                let ink = if goodness(share) > 0.55 { BLACK } else { WHITE };
                write(area, &(self.label)(figure), (x + half, y + half), (HPos::Center, 14, ink))?;
            }
        }
        for rank in (0..ranks).step_by(links.hosts.len().div_ceil(16)) {
            let (x, y) = place(rank, rank);
            let host: String = links.hosts[rank as usize].chars().take(10).collect();
            write(area, &rank.to_string(), (x + half, CORNER.1 - 12), (HPos::Center, 15, BLACK))?;
            let label = format!("{host}  {rank}");
            write(area, &label, (CORNER.0 - 8, y + half), (HPos::Right, 15, BLACK))?;
        }
        let title = format!("{} from the row's rank to the column's", self.title);
        write(area, &title, (CORNER.0 + SIDE / 2, 24), (HPos::Center, 20, BLACK))?;

        let top = CORNER.1 + SIDE + 16;
        for x in (0..SIDE).step_by(8) {
            let corners = [(CORNER.0 + x, top), (CORNER.0 + x + 8, top + 14)];
            area.draw(&Rectangle::new(corners, colour(f64::from(x) / f64::from(SIDE)).filled()))?;
        }
        for (nth, anchor) in (0..).zip([HPos::Left, HPos::Center, HPos::Right]) {
            let label = (self.label)(low * (high / low).powf(f64::from(nth) / 2.0));
            write(area, &label, (CORNER.0 + SIDE * nth / 2, top + 30), (anchor, 15, BLACK))?;
        }
        Ok(())
    }
}

fn write(
    area: &Area<'_>,
    text: &str,
    place: (i32, i32),
    (anchor, size, ink): (HPos, u32, RGBColor),
) -> Result<()> {
    let style = ("sans-serif", size).into_font().color(&ink).pos(Pos::new(anchor, VPos::Center));
    Ok(area.draw_text(text, &style, place)?)
}
