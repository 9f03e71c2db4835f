use crate::ParseError;
use std::fmt;
use std::str::FromStr;

/// A GPU's brand as NVML reports it. Data-centre GPUs since the A100 are `Nvidia`.
#[derive(Debug, Default, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Brand {
    #[default]
    Unknown,
    Quadro,
    Tesla,
    Nvs,
    Grid,
    GeForce,
    Titan,
    VApps,
    Vpc,
    Vcs,
    Vws,
    CloudGaming,
    QuadroRtx,
    NvidiaRtx,
    Nvidia,
    GeForceRtx,
    TitanRtx,
}

/// In the order of `nvmlBrandType_t`, with the names that `NVIDIA_REQUIRE_*` uses.
const BRANDS: [(Brand, &str); 17] = [
    (Brand::Unknown, "unknown"),
    (Brand::Quadro, "quadro"),
    (Brand::Tesla, "tesla"),
    (Brand::Nvs, "nvs"),
    (Brand::Grid, "grid"),
    (Brand::GeForce, "geforce"),
    (Brand::Titan, "titan"),
    (Brand::VApps, "vapps"),
    (Brand::Vpc, "vpc"),
    (Brand::Vcs, "vcs"),
    (Brand::Vws, "vws"),
    (Brand::CloudGaming, "cloudgaming"),
    (Brand::QuadroRtx, "quadrortx"),
    (Brand::NvidiaRtx, "nvidiartx"),
    (Brand::Nvidia, "nvidia"),
    (Brand::GeForceRtx, "geforcertx"),
    (Brand::TitanRtx, "titanrtx"),
];

impl Brand {
    pub fn from_nvml(number: u32) -> Self {
        BRANDS.get(number as usize).map_or(Self::Unknown, |(brand, _)| *brand)
    }

    pub fn name(self) -> &'static str {
        BRANDS[self as usize].1
    }

    /// GeForce and TITAN, on which forward compatibility fails with error 804.
    pub fn is_consumer(self) -> bool {
        matches!(self, Self::GeForce | Self::GeForceRtx | Self::Titan | Self::TitanRtx)
    }
}

impl FromStr for Brand {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let text = if text.eq_ignore_ascii_case("vgaming") { "cloudgaming" } else { text };
        let known = BRANDS.iter().find(|(_, name)| name.eq_ignore_ascii_case(text));
        known.map(|(brand, _)| *brand).ok_or_else(|| {
            ParseError::new(text, "an NVML brand (such as nvidia, tesla, geforce or nvidiartx)")
        })
    }
}

impl fmt::Display for Brand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

as_text!(Brand, "An NVML brand name in any letter case, such as nvidia, tesla or geforce");

/// Reads a brand in the facts, where a name from a later release must not be an error.
pub(crate) fn any_brand<'de, D: serde::Deserializer<'de>>(text: D) -> Result<Brand, D::Error> {
    Ok(<String as serde::Deserialize>::deserialize(text)?.parse().unwrap_or_default())
}
