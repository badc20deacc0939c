//! What NVIDIA's management library tells anyone, without touching clocks or counters.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use gpuprof_format::catalog::{Counter, CounterKind, Scope};
use nvml_wrapper::bitmasks::device::ThrottleReasons;
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::enums::gpm::GpmMetricId;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::gpm::{GpmSample, gpm_metrics_get};
use nvml_wrapper::{Device, Nvml};

use crate::{Reading, Source, Stop};

/// The driver updates none of these faster, and GPM needs its samples more than 100 ms apart.
const READ_EVERY: Duration = Duration::from_millis(105);

struct Quantity {
    name: &'static str,
    unit: &'static str,
    scale: f64,
    kind: CounterKind,
    /// The longest time over which a GPU averages it.
    period: Duration,
    read: fn(&Device) -> Result<u64, NvmlError>,
}

const LEVEL: Quantity = Quantity {
    name: "",
    unit: "",
    scale: 1.0,
    kind: CounterKind::Gauge,
    period: READ_EVERY,
    read: |_| Err(NvmlError::NotSupported),
};
const SECOND: Duration = Duration::from_secs(1);

const DEFAULT: [Quantity; 7] = [
    Quantity {
        name: "gpu.busy_percent",
        unit: "percent",
        period: SECOND,
        read: |device| Ok(device.utilization_rates()?.gpu.into()),
        ..LEVEL
    },
    Quantity {
        name: "gpu.memory_used_bytes",
        unit: "bytes",
        read: |device| Ok(device.memory_info()?.used),
        ..LEVEL
    },
    Quantity {
        name: "gpu.power_w",
        unit: "W",
        scale: 1e-3,
        period: SECOND,
        read: |device| Ok(device.power_usage()?.into()),
        ..LEVEL
    },
    Quantity {
        name: "gpu.energy_j",
        unit: "J",
        scale: 1e-3,
        kind: CounterKind::Cumulative { wrap_bits: 64 },
        read: |device| device.total_energy_consumption(),
        ..LEVEL
    },
    Quantity {
        name: "gpu.clock_mhz",
        unit: "MHz",
        read: |device| Ok(device.clock_info(Clock::SM)?.into()),
        ..LEVEL
    },
    Quantity {
        name: "gpu.temperature_c",
        unit: "C",
        read: |device| Ok(device.temperature(TemperatureSensor::Gpu)?.into()),
        ..LEVEL
    },
    Quantity {
        name: "gpu.throttled",
        unit: "fraction",
        read: |device| Ok(device.current_throttle_reasons()?.intersects(SLOWDOWNS).into()),
        ..LEVEL
    },
];

/// The reasons for a lower clock that are not the user's own choice, nor idleness.
const SLOWDOWNS: ThrottleReasons = ThrottleReasons::SW_POWER_CAP
    .union(ThrottleReasons::HW_SLOWDOWN)
    .union(ThrottleReasons::SW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_THERMAL_SLOWDOWN)
    .union(ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN);

/// GPU performance monitoring, from Hopper on. Each is a mean between two readings.
const GPM: [(&str, GpmMetricId); 4] = [
    ("gpu.sm_active_percent", GpmMetricId::SmUtil),
    ("gpu.occupancy_percent", GpmMetricId::SmOccupancy),
    ("gpu.tensor_percent", GpmMetricId::AnyTensorUtil),
    ("gpu.dram_bandwidth_percent", GpmMetricId::DramBwUtil),
];
const GPM_SCALE: f64 = 1e-3;

pub fn default_names() -> impl Iterator<Item = &'static str> {
    DEFAULT.iter().map(|quantity| quantity.name)
}

pub fn optional_names() -> impl Iterator<Item = &'static str> {
    GPM.iter().map(|&(name, _)| name)
}

pub struct NvmlSource {
    device: Device<'static>,
    bus: String,
    quantities: Vec<&'static Quantity>,
    gpm: Vec<(&'static str, GpmMetricId)>,
    gpm_before: Option<GpmSample<'static>>,
    read_at: Option<Instant>,
}

impl NvmlSource {
    /// Counters that the device lacks are left out, unless they are among the `required`.
    pub fn open(
        bus: &str,
        is_wanted: impl Fn(&str) -> bool,
        required: &[String],
    ) -> Result<Self, String> {
        static NVML: LazyLock<Result<Nvml, NvmlError>> = LazyLock::new(Nvml::init);
        let nvml = NVML.as_ref().map_err(|error| {
            format!("only NVIDIA's GPUs have counters, through libnvidia-ml.so.1 ({error})")
        })?;
        let device = nvml
            .device_by_pci_bus_id(bus)
            .map_err(|error| format!("NVML does not know it ({error})"))?;
        let quantities: Vec<_> = DEFAULT
            .iter()
            .filter(|quantity| is_wanted(quantity.name) && (quantity.read)(&device).is_ok())
            .collect();
        let gpm: Vec<_> = GPM
            .into_iter()
            .filter(|(name, _)| is_wanted(name) && device.gpm_support().unwrap_or(false))
            .collect();
        let source =
            Self { device, bus: bus.into(), quantities, gpm, gpm_before: None, read_at: None };
        let counters = source.counters();
        match required.iter().find(|&name| {
            name.starts_with("gpu.") && counters.iter().all(|counter| counter.name != *name)
        }) {
            Some(missing) => Err(format!("it does not have {missing}; leave that out")),
            None => Ok(source),
        }
    }

    fn read_gpm(&mut self) -> Option<Vec<Option<u64>>> {
        let now = (!self.gpm.is_empty()).then(|| self.device.gpm_sample().ok()).flatten();
        let before = std::mem::replace(&mut self.gpm_before, now)?;
        let ids: Vec<_> = self.gpm.iter().map(|&(_, id)| id).collect();
        let results =
            gpm_metrics_get(self.device.nvml(), &before, self.gpm_before.as_ref()?, &ids).ok()?;
        let values =
            results.into_iter().map(|result| Some((result.ok()?.value / GPM_SCALE) as u64));
        Some(self.quantities.iter().map(|_| None).chain(values).collect())
    }
}

impl Source for NvmlSource {
    fn scope(&self) -> Scope {
        Scope::Device(self.bus.clone())
    }

    fn counters(&self) -> Vec<Counter> {
        let counter = |&Quantity { name, unit, scale, kind, period, .. }: &Quantity| Counter {
            name: name.into(),
            unit: unit.into(),
            scale,
            kind,
            period_ns: period.as_nanos() as u64,
        };
        let gpm = self.gpm.iter().map(|&(name, _)| {
            counter(&Quantity { name, unit: "percent", scale: GPM_SCALE, ..LEVEL })
        });
        self.quantities.iter().copied().map(counter).chain(gpm).collect()
    }

    fn read(&mut self, last: bool) -> Result<Vec<Reading>, Stop> {
        let since = self.read_at.map_or(READ_EVERY, |time| time.elapsed());
        if since < READ_EVERY && !last {
            return Ok(Vec::new());
        }
        self.read_at = Some(Instant::now());
        let means = (since >= READ_EVERY)
            .then(|| self.read_gpm())
            .flatten()
            .map(|values| Reading { age: since / 2, values });
        let levels = Reading::now(
            self.quantities.iter().map(|quantity| (quantity.read)(&self.device).ok()).collect(),
        );
        Ok(means.into_iter().chain([levels]).collect())
    }
}
