from loadgen.telemetry.prometheus import parse


def test_dcgm_units_blanks_and_shared_gpus():
    (gpu,) = parse("""
DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{UUID="GPU-a",pod="a"} 5000
DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{UUID="GPU-a",pod="b"} 5000
DCGM_FI_DEV_FB_USED{UUID="GPU-a"} 2
DCGM_FI_DEV_POWER_USAGE{UUID="GPU-a"} 140737488355328
""")
    assert gpu.values == {"energy_j": 5, "memory_bytes": 2 << 20}


def test_the_slices_of_a_card_share_its_power_and_add_up_its_memory():
    (gpu,) = parse("""
DCGM_FI_DEV_POWER_USAGE{UUID="GPU-a",GPU_I_ID="1",GPU_I_PROFILE="4g"} 300
DCGM_FI_DEV_POWER_USAGE{UUID="GPU-a",GPU_I_ID="2",GPU_I_PROFILE="3g"} 300
DCGM_FI_DEV_FB_USED{UUID="GPU-a",GPU_I_ID="1",GPU_I_PROFILE="4g"} 4
DCGM_FI_DEV_FB_USED{UUID="GPU-a",GPU_I_ID="2",GPU_I_PROFILE="3g"} 3
""")
    assert gpu.values == {"power_w": 300, "memory_bytes": 7 << 20}
    assert gpu.info.mig_slices == ["3g", "4g"]
