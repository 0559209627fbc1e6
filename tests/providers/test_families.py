import pytest

from imageloop.providers.families import family_of


@pytest.mark.parametrize(
    ("model", "for_512", "for_1024"),
    [
        ("", 960, 1024),
        ("stabilityai/stable-diffusion-xl-base-1.0", 960, 1024),
        ("juggernautXL_v1.5.safetensors", 960, 1024),
        ("/home/flux/models/sd_xl_base_1.0.safetensors", 960, 1024),
        ("stabilityai/sdxl-turbo", 512, 576),
        ("v1-5-pruned-emaonly.safetensors", 512, 576),
        ("SD1.5\\dreamshaper_8.safetensors", 512, 576),
        ("stabilityai/stable-diffusion-2-1", 512, 768),
        ("stabilityai/stable-diffusion-3.5-large-turbo", 960, 1024),
        ("black-forest-labs/FLUX.1-schnell", 512, 1024),
        ("dreamshaper_8", 512, 1024),
    ],
)
def test_a_model_draws_at_the_sizes_of_its_family(model, for_512, for_1024):
    sizes = family_of(model).sizes
    assert (sizes.nearest(512, 512), sizes.nearest(1024, 1024)) == ((for_512,) * 2, (for_1024,) * 2)
