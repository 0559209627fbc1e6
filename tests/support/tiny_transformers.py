"""Real FLUX and Stable Diffusion 3 pipelines with a few random weights."""

import string


def build_tiny(folder, name):
    import diffusers
    import torch
    import transformers as hf

    torch.manual_seed(0)
    words = ["<|startoftext|>", "<|endoftext|>"]
    words += [letter + end for letter in string.ascii_lowercase for end in ("", "</w>")]
    tokenizer = hf.CLIPTokenizer(
        vocab={word: n for n, word in enumerate(words)}, merges=[], model_max_length=77
    )
    sizes = {"hidden_size": 8, "intermediate_size": 8, "projection_dim": 8, "num_attention_heads": 2}
    clip = hf.CLIPTextConfig(
        vocab_size=len(words), num_hidden_layers=2, bos_token_id=0, eos_token_id=1, **sizes
    )
    t5 = hf.T5EncoderModel(
        hf.T5Config(vocab_size=len(words), d_model=16, d_kv=4, d_ff=8, num_layers=1, num_heads=2)
    )
    blocks = {"num_layers": 1, "attention_head_dim": 8, "num_attention_heads": 2, "joint_attention_dim": 16}
    parts = {
        "tokenizer": tokenizer,
        "tokenizer_2": tokenizer,
        "scheduler": diffusers.FlowMatchEulerDiscreteScheduler(),
        "vae": diffusers.AutoencoderKL(
            block_out_channels=(8,) * 4,
            norm_num_groups=4,
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            shift_factor=0.1,
            latent_channels=16,
        ),
    }
    if name.startswith("Flux"):
        parts |= {"text_encoder": hf.CLIPTextModel(clip), "text_encoder_2": t5}
        parts["transformer"] = diffusers.FluxTransformer2DModel(
            in_channels=64, num_single_layers=1, pooled_projection_dim=8, axes_dims_rope=(2, 2, 4), **blocks
        )
    else:
        parts |= {name: hf.CLIPTextModelWithProjection(clip) for name in ("text_encoder", "text_encoder_2")}
        parts |= {"text_encoder_3": t5, "tokenizer_3": tokenizer}
        parts["transformer"] = diffusers.SD3Transformer2DModel(
            sample_size=8,
            in_channels=16,
            out_channels=16,
            caption_projection_dim=16,
            pooled_projection_dim=16,
            **blocks,
        )
    getattr(diffusers, name)(**parts).save_pretrained(folder)
    return str(folder)
