"""Each recipe accepts a wheel of the shape that upstream builds, and refuses the shapes of its silent failures.

The kernels are real, and the wheels are stand-ins: only their files' and kernels' names follow upstream's.
"""

import pytest

from tests.helpers.binaries import gpu_library, shared_library
from tests.helpers.wheels import make_record, make_wheel
from tests.rig.downloads import pypi_file

SO = ".cpython-312-x86_64-linux-gnu.so"
WGRAD = "fused_weight_gradient_mlp_cuda"
APEX_IN_BOTH_TREES = """
    amp_C fused_layer_norm_cuda fused_rotary_positional_embedding generic_scaled_masked_softmax_cuda mlp_cuda
    scaled_masked_softmax_cuda scaled_softmax_cuda scaled_upper_triang_masked_softmax_cuda syncbn
"""
APEX_ON_ROCM_ONLY = """
    bnp distributed_adam_cuda distributed_lamb_cuda fast_multihead_attn focal_loss_cuda fused_adam_cuda
    fused_bias_swiglu fused_index_mul_2d fused_lamb_cuda nccl_p2p_cuda peer_memory_cuda transducer_joint_cuda
    transducer_loss_cuda xentropy_cuda
"""
APEX_HOST_CODE = f"{WGRAD} apex_C fused_dense_cuda"
TE_CORE, TE_TORCH = "transformer_engine/libtransformer_engine.so", f"transformer_engine/transformer_engine_torch{SO}"
TE_ATTENTION = ["transformer_engine/lib/te_libmha_fwd.so", "transformer_engine/lib/te_libmha_bwd.so"]
HOOKS = "torch_memory_saver_hook_mode_preload torch_memory_saver_hook_mode_torch"


def paths(pattern, names):
    return [pattern.format(name) for name in names.split()]


# The files that hold kernels, and the others.
SHAPES = {
    ("apex", "gfx950"): (
        paths("apex/{}" + SO, APEX_IN_BOTH_TREES + APEX_ON_ROCM_ONLY),
        paths("apex/{}" + SO, APEX_HOST_CODE + " fused_conv_bias_relu _apex_nccl_allocator"),
    ),
    ("apex", "sm90"): (paths("{}" + SO, APEX_IN_BOTH_TREES), paths("{}" + SO, APEX_HOST_CODE)),
    ("transformer_engine", "gfx950"): ([TE_CORE, *TE_ATTENTION], [TE_TORCH, "transformer_engine/build_info.txt"]),
    ("transformer_engine", "sm90"): ([TE_CORE], [TE_TORCH]),
    ("torch_memory_saver", "gfx950"): ([], paths("{}.abi3.so", HOOKS)),
    ("torch_memory_saver", "sm90"): ([], paths("{}_cu13.abi3.so", HOOKS)),
    **{
        (recipe, arch): ([module + SO], [])
        for recipe, module in [
            ("flash_attn", "flash_attn_2_cuda"),
            ("causal_conv1d", "causal_conv1d_cuda"),
            ("mamba_ssm", "selective_scan_cuda"),
        ]
        for arch in ("gfx950", "sm90")
    },
}
WITH_KERNELS = [shape for shape, (kernels, _) in SHAPES.items() if kernels]
KERNELS = """
#define KERNEL(name) template <class T> __global__ void name(T* x) { x[0] *= 2; } template __global__ void name(float*);
KERNEL(multi_tensor_apply_kernel) KERNEL(cuComputeGradInput)
KERNEL(selective_scan_fwd_kernel) KERNEL(selective_scan_bwd_kernel)
KERNEL(causal_conv1d_fwd_kernel) KERNEL(causal_conv1d_channellast_fwd_kernel) KERNEL(causal_conv1d_update_kernel)
KERNEL(causal_conv1d_bwd_kernel) KERNEL(causal_conv1d_channellast_bwd_kernel)
namespace flash { KERNEL(flash_fwd_kernel) KERNEL(flash_bwd_dq_dk_dv_loop_seqk_parallel_kernel) }
namespace transformer_engine {
KERNEL(fused_rope_forward_kernel)
namespace { template <class T> __global__ void amax_kernel(T* x) { x[0] *= 2; } }
__attribute__((used)) static void (*amax)(float*) = amax_kernel<float>;
}
namespace ck_tile {
struct FmhaFwdKernel;
template <class K> __global__ void kentry(float* x) { x[0] *= 2; }
template __global__ void kentry<FmhaFwdKernel>(float*);
}
"""


def right_files(recipe, arch):
    kernels, others = SHAPES[recipe, arch]
    plain = {path: shared_library() if path.endswith(".so") else "text" for path in others}
    return dict.fromkeys(kernels, gpu_library(arch, kernels=KERNELS)) | plain


@pytest.fixture
def errors(shelf, tmp_path):
    """What `shelf verify --recipe` holds against a wheel of these files, one line each."""

    def verify(recipe, arch, files, sound=False, **options):
        files = {f"{recipe}/__init__.py": "", **files}
        wheel = make_wheel(tmp_path, recipe, tag="cp312-cp312-linux_x86_64", files=files, **options)
        result = shelf("verify", wheel, "--arch", arch, "--recipe", recipe, "--json", code=0 if sound else 1)
        return [str(finding) for finding in result.json["findings"] if finding["severity"] == "error"]

    return verify


@pytest.mark.parametrize(("recipe", "arch"), SHAPES)
def test_the_right_shape_passes(errors, recipe, arch):
    assert errors(recipe, arch, right_files(recipe, arch), sound=True) == []


@pytest.mark.parametrize(("recipe", "arch"), SHAPES)
def test_a_wheel_of_shims_is_refused_for_every_binary(errors, recipe, arch):
    wanted = [path.partition(".")[0] for path in right_files(recipe, arch)]
    found = errors(recipe, arch, {f"{stem}.py": "# compiles on first use" for stem in wanted})

    assert [
        stem for stem in wanted if not any(stem.removesuffix("13").rpartition("te_")[2] in error for error in found)
    ] == []


@pytest.mark.parametrize(("recipe", "arch"), WITH_KERNELS)
def test_binaries_without_kernels_are_refused(errors, recipe, arch):
    kernels, _ = SHAPES[recipe, arch]
    for path in kernels:
        found = errors(recipe, arch, right_files(recipe, arch) | {path: shared_library()})
        assert any(path in error for error in found), path


@pytest.mark.parametrize(("recipe", "arch"), WITH_KERNELS)
def test_kernels_for_the_compilers_default_arch_are_refused(errors, recipe, arch):
    default = "gfx906" if arch == "gfx950" else "sm75"
    path = SHAPES[recipe, arch][0][-1]

    assert any(
        path in error for error in errors(recipe, arch, right_files(recipe, arch) | {path: gpu_library(default)})
    )


@pytest.mark.parametrize(("recipe", "arch"), WITH_KERNELS)
def test_other_kernels_than_upstreams_are_refused(errors, recipe, arch):
    found = errors(recipe, arch, right_files(recipe, arch) | dict.fromkeys(SHAPES[recipe, arch][0], gpu_library(arch)))
    assert found
    assert all("matches the expected" in error for error in found)


def test_a_cuda_build_of_torch_memory_saver_is_refused_for_rocm(errors):
    assert len(errors("torch_memory_saver", "gfx950", right_files("torch_memory_saver", "sm90"))) == 2


def test_expectations_follow_apex_options(errors):
    wgrad, layer_norm = (
        {f"apex/{WGRAD}{SO}": shared_library()},
        {f"apex/fused_layer_norm_cuda{SO}": gpu_library("gfx950", kernels=KERNELS)},
    )

    def built_with(*options):
        return make_record(recipe="apex", options=options)

    assert len(errors("apex", "gfx950", wgrad)) == 27 + 2
    assert errors("apex", "gfx950", wgrad, sound=True, record=built_with("wgrad")) == []
    assert errors("apex", "gfx950", wgrad | layer_norm, sound=True, record=built_with("wgrad", "layer-norm")) == []
    file, kernel = errors("apex", "gfx950", wgrad, record=built_with("wgrad", "layer-norm"))
    assert "fused_layer_norm_cuda" in file
    assert "cuComputeGradInput" in kernel


def test_the_real_sglang_router_wheel_passes(shelf):
    wheel = pypi_file("sglang-router==0.3.2")

    assert shelf("verify", wheel, "--arch", "gfx950", "--recipe", "sglang_router", "--json").json["ok"]
