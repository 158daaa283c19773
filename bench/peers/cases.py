"""Replays the reference cases through the modules and the step that are timed. tests/cases/README.md has the rules."""

import math
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from . import dcae, egoallo, far, videogpt, vqvae
from .genmo.body import Body
from .genmo.network import Denoiser, windows_of
from .genmo.recipe import GenmoRecipe
from .genmo.sampler import GenmoSampler
from .layers import Policy
from .recipe import Config, Draws, Recipe, Sampler, Stepper, Tensors, read_config, under
from .vpp import text, video_model
from .vpp.recipe import VppRecipe, VppSampler

FOLDER = Path(__file__).resolve().parents[2] / "tests/cases"
TOLERANCE = {"output": 1e-4, "grad": 3e-4, "final": 1e-2}
# Weights that no timed step reads or changes, and that the peers therefore do not have.
UNREAD = ("discriminator.", *(f"model.inner_model.{name}" for name in ("pos_emb", "goal_emb.", "proprio_emb.")))
# The authors' names for the optimiser's settings, and for a step's results.
SETTINGS = {
    "learning_rate": "lr",
    "transformer_weight_decay": "weight_decay",
    "max_grad_norm": "max_norm",
    "gradient_clip_val": "max_norm",
}
RESULTS = {"train_loss": "loss", "total_loss": "loss", "learning_rate": "lr", "lr_g": "lr"}


class Case:
    def __init__(self, path: Path, device: torch.device, compiled: bool) -> None:
        self.device, self.compiled, self.config = device, compiled, read_config(path)
        self.task, self.steps = self.config.case.task, getattr(self.config.case, "steps", 1)
        stored = load_file(path.with_suffix(".safetensors"))
        tensors = {name: (t.float() if t.is_floating_point() else t).to(device) for name, t in stored.items()}
        self.weights, self.inputs, self.random = (
            under(tensors, f"{group}/") for group in ("weight", "input", "random")
        )
        self.expected = {
            name: tensor
            for name, tensor in tensors.items()
            if name.partition("/")[0] in TOLERANCE and not name.partition("/")[2].startswith(UNREAD)
        }
        given = vars(getattr(self.config, "optimizer", Config()))
        given |= vars(given.get("optim_g", Config()))
        self.config.optimizer = Config(
            **{"weight_decay": 0, "max_norm": 0} | {SETTINGS.get(k, k): v for k, v in given.items()}
        )
        vars(self.config).setdefault("ema", Config(decay=given.get("ema_decay", 0)))

    def batch(self, step: int = 0) -> Tensors:
        return under(self.inputs, f"{step}/")

    def draws(self, step: int = 0) -> Draws:
        return Draws(self.device, under(self.random, f"{step}/"))

    def load(self, module: nn.Module, prefix: str = "") -> nn.Module:
        module.load_state_dict({name: self.weights[prefix + name] for name in module.state_dict()})
        return module.to(self.device)

    def recipe(self, make: Callable[[Config, torch.device, torch.dtype], Recipe], prefix: str = "") -> Recipe:
        recipe = make(self.config, self.device, torch.float32)
        self.load(recipe.model, prefix)
        for name, network in recipe.frozen.items():
            self.load(network, f"{name}.")
        return recipe

    def sampler(self, sampler: Sampler) -> Sampler:
        if self.compiled:
            sampler.compile()
        return sampler

    def train(
        self,
        recipe: Recipe,
        rate: Callable[[int], float] = lambda step: 1,
        prefix: str = "",
        extras: Callable[[], Tensors] = dict,
    ) -> Tensors:
        """`rate` is the schedule's factor, and `extras` are further results of each step."""
        stepper = Stepper(recipe)
        got: Tensors = {}
        if self.compiled:
            stepper.compile()
        for name, average in stepper.averages.items():
            average.copy_(self.weights[f"ema.{name}"])
        for step in range(self.steps):
            lr = stepper.optimizer.param_groups[0]["lr"] = self.config.optimizer.lr * rate(step)
            results = stepper.differentiate(self.batch(step), self.draws(step))
            gradients = {name: p.grad.clone() for name, p in stepper.parameters.items()}
            stepper.update()
            results |= {"grad_norm": nn.utils.get_total_norm(gradients.values()), "lr": torch.tensor(lr)} | extras()
            results |= {theirs: results[ours] for theirs, ours in RESULTS.items()}
            got |= outputs(results, step) | (named(f"grad/{prefix}", gradients) if step == 0 else {})
        return got | named(f"final/{prefix}", recipe.model.state_dict()) | named("final/ema.", stepper.averages)


def named(prefix: str, tensors: Tensors) -> Tensors:
    return {prefix + name: tensor.detach().clone() for name, tensor in tensors.items()}


def outputs(tensors: Tensors, step: int = 0) -> Tensors:
    return named(f"output/{step}/", tensors)


def replay_vqvae(case: Case) -> Tensors:
    recipe = case.recipe(vqvae.VqvaeRecipe)
    model, codebook = recipe.model.train(case.task == "train"), recipe.model.codebook
    if case.task == "decode":
        return outputs({"video": model.decode(codebook.vectors(case.batch()["encodings"]))})
    if case.task == "forward":
        given = case.batch(), case.draws()  # the losses check the step's codes and clips
        return outputs(recipe.forward(*given) | case.sampler(vqvae.VqvaeSampler(recipe))(*given))
    codebook.needs_init = case.config.codebook.need_init
    return case.train(recipe, extras=lambda: {"embeddings": codebook.embeddings, "N": codebook.N})


def replay_videogpt(case: Case) -> Tensors:
    c = case.config
    c.cond.n_classes, c.sample = getattr(c.data, "n_classes", 0), getattr(c, "sampling", None)
    recipe = case.recipe(videogpt.PriorRecipe)
    assert isinstance(recipe, videogpt.PriorRecipe)
    if case.task == "train":
        return case.train(recipe, lambda step: (1 + math.cos(math.pi * step / c.schedule.total_iters)) / 2)
    if case.task == "forward":
        return outputs(recipe.forward(case.batch(), case.draws()))
    sampler = case.sampler(videogpt.PriorSampler(recipe, c.data.batch_size))
    return outputs(sampler(case.batch(), case.draws()))


def replay_egoallo(case: Case) -> Tensors:
    c, recipe, batch = case.config, case.recipe(egoallo.EgoAlloRecipe), case.batch()
    assert isinstance(recipe, egoallo.EgoAlloRecipe)
    if case.task == "train":
        return case.train(recipe, lambda step: min(1, step / c.schedule.warmup_steps))
    if case.task == "forward":
        cond = recipe.condition(batch, batch.get("hand_positions_wrt_cpf"))
        state = recipe.model(batch["x_t_packed"], batch["t"], cond, batch.get("mask")).detach()
        if c.forward.project_output_rotmats:
            for part in state.split(list(recipe.model.parts.values()), -1)[1::2]:
                part.copy_(egoallo.nearest_orthogonal(part))
        return outputs({"cond": cond, "x_0_packed_pred": state})
    c.sample, path = c.sampling, batch["Ts_world_cpf"]
    shape = (c.sample.num_samples, len(path) - 1, sum(recipe.model.parts.values()))
    pool, offsets = case.random["0/noise_pool"], case.random["0/noise_offsets"].tolist()
    noise = {str(i): pool[offset : offset + math.prod(shape)].view(shape) for i, offset in enumerate(offsets)}
    sampler = case.sampler(egoallo.EgoAlloSampler(recipe, c.sample.num_samples))
    return outputs(sampler({"T_world_cpf": path[None]}, Draws(case.device, noise)))


def replay_dcae(case: Case) -> Tensors:
    c, batch = case.config, case.batch()
    if case.task == "lpips":
        image = batch["reconstruction"].requires_grad_()
        distance = case.load(dcae.Lpips(c.lpips.chns), "perceptual_loss.")(batch["image"], image)
        return outputs({"lpips": distance}) | {"grad/reconstruction": torch.autograd.grad(distance, image)[0]}
    if case.task == "forward":
        c.loss = Config(perceptual_weight=0)
        recipe = case.recipe(dcae.DcaeRecipe, "model.")
        results = case.sampler(dcae.DcaeSampler(recipe))(batch, case.draws())
        return outputs(results | {"decoded": recipe.model.decoder(batch["latent"])})
    recipe = case.recipe(dcae.DcaeRecipe, "model.")
    got = case.train(recipe, prefix="model.", extras=lambda: {"lr_d": torch.tensor(c.optimizer.optim_d.lr)})
    return got | named("final/ema.", dict(recipe.model.named_buffers()))


def replay_genmo_sampler(case: Case) -> Tensors:
    """As far as the network's prediction: the bodies that are made of it are not timed."""
    bodies = ("output/0/incam/", "output/0/global/")
    case.expected = {name: tensor for name, tensor in case.expected.items() if not name.startswith(bodies)}
    case.config.sampling.keypoint_threshold = 0.5
    recipe, given = case.recipe(GenmoRecipe), under(case.random, "0/")
    assert isinstance(recipe, GenmoRecipe)
    given |= {f"step_noise/{i}": noise for i, noise in enumerate(given.get("step_noise", []))}
    sampler = GenmoSampler(recipe, recipe.observer)
    results = case.sampler(sampler)(case.batch(), Draws(case.device, given))
    return outputs(results | {"timesteps": torch.tensor(sampler.timesteps)})


def replay_genmo(case: Case) -> Tensors:
    c = case.config
    if case.task == "sample":
        return replay_genmo_sampler(case)
    if case.task == "train":
        recipe = case.recipe(GenmoRecipe)
        assert isinstance(recipe, GenmoRecipe)
        recipe.body = Body(under(case.weights, "body."))
        return case.train(recipe, lambda step: c.schedule.gamma ** sum(at <= step for at in c.schedule.milestones))
    denoiser = case.load(Denoiser(c.model), "pipeline.denoiser3d.denoiser.")
    got: Tensors = {}
    for step in range(case.steps):
        batch = case.batch(step)
        texts, frames = under(batch, "multi_text_data/"), batch["xt"].shape[1]
        given = [texts["text_embed"], windows_of(texts, frames)] if texts else [batch.get("encoded_text")]
        got |= outputs(denoiser(batch["xt"], batch["t"], batch["f_cond"], batch["length"], *given), step)
    return got


def replay_far(case: Case) -> Tensors:
    c, batch = case.config, case.batch()
    given = vars(getattr(c.model, "condition_cfg", Config(type="none", num_classes=0)))
    defaults = {"attention_head_dim": 64, "axes_dims_rope": [16, 24, 24], "patch_size": 1, "slope_scale": 0}
    c.model = Config(**defaults | vars(c.model), condition=given["type"], num_classes=given["num_classes"])
    recipe = case.recipe(far.FarRecipe, "model.")
    assert isinstance(recipe, far.FarRecipe)
    if case.task == "forward":
        return outputs({"prediction": recipe.model(batch["latent"], batch["timestep"], batch.get("label"))})
    c.noise.shift = 1
    if case.task == "train":
        warm_up, total = c.schedule.warmup_iter, c.schedule.total_iter

        def rate(step: int) -> float:
            return (
                step / warm_up if step < warm_up else (1 + math.cos(math.pi * (step - warm_up) / (total - warm_up))) / 2
            )

        return case.train(recipe, rate, "model.")
    sampler = case.sampler(far.FarSampler(recipe, 0))
    return outputs(sampler(batch | {"latent": case.random["0/noise"]}, case.draws()))


def tri_stage(c: Config, step: int) -> float:
    s = c.schedule
    if s.lr_schedule == "constant" or step == 0:
        return 1
    rise, hold, fall = (int(s.total_steps * share) for share in s.phase_ratio)
    if step - 1 < rise:
        low, share = s.init_lr_scale, (step - 1) / rise
    else:
        low, share = s.final_lr_scale, (1 + math.cos(math.pi * min(max(step - 1 - rise - hold, 0) / fall, 1))) / 2
    return float((low + (1 - low) * share) * s.lr / c.optimizer.lr)


def replay_vpp_frozen(case: Case) -> Tensors:
    c, batch = case.config, case.batch()
    if case.task == "text":
        return outputs(text.embed(c, case.weights, batch))
    if case.task == "vae":
        return outputs({"latent": case.load(video_model.VaeEncoder(c.vae), "vae.")(batch["image"])})
    unet = case.load(video_model.VideoUnet(c), "unet.")
    return outputs({"features": unet(batch["latent"], case.random["0/latent_noise"], batch["context"])})


def replay_vpp_sampler(case: Case) -> Tensors:
    c = case.config
    c.loss = Config(sigma_data=0.5)
    recipe = case.recipe(VppRecipe)
    assert isinstance(recipe, VppRecipe)
    got: Tensors = {}
    if case.task == "sample":
        for step, sigma_min in enumerate(c.sampling.sigma_min):
            sampler = VppSampler(recipe, sigma_min)
            results = case.sampler(sampler)(case.batch(), case.draws(step))
            error = nn.functional.mse_loss(results["actions"], case.batch()["actions"])
            got |= outputs(results | {"sigmas": torch.tensor(sampler.sigmas), "validation_loss": error}, step)
        return got
    plan = case.sampler(VppSampler(recipe, c.sampling.sigma_min))
    actions: list[torch.Tensor] = []
    for step in range(case.steps):
        batch = case.batch(step)
        if batch["reset"] or not actions:
            planned = plan(batch | text.embed(c, case.weights, batch), case.draws(step))["actions"]
            actions = list(planned[0, : c.sampling.multistep])
        got |= outputs({"action": actions.pop(0)}, step)
    return got


def replay_vpp(case: Case) -> Tensors:
    if case.task in ("sample", "rollout"):
        return replay_vpp_sampler(case)
    if case.task != "train":
        with torch.no_grad():
            return replay_vpp_frozen(case)
    if case.config.case.input == "pixels":
        for step in range(case.steps):
            case.inputs |= named(f"{step}/", text.embed(case.config, case.weights, case.batch(step)))
    return case.train(case.recipe(VppRecipe), lambda step: tri_stage(case.config, step))


# Every case of what is timed. Left out are metrics, data, VPP's other solvers, VideoGPT's sibling and DC-AE's GAN.
CASES: dict[str, tuple[Callable[[Case], Tensors], list[str]]] = {
    "vqvae": (replay_vqvae, ["videogpt/vqvae_*", "videogpt/decode"]),
    "videogpt": (replay_videogpt, ["videogpt/train*", "videogpt/forward*", "videogpt/sample*"]),
    "egoallo": (replay_egoallo, ["egoallo/train*", "egoallo/forward*", "egoallo/sample*"]),
    "dcae": (replay_dcae, ["dcae/train", "dcae/forward*", "dcae/lpips"]),
    "genmo": (replay_genmo, ["genmo/train*", "genmo/forward", "genmo/sample*"]),
    "vpp": (replay_vpp, ["vpp/train*", "vpp/text", "vpp/vae", "vpp/features", "vpp/sample", "vpp/rollout"]),
    "far": (replay_far, ["far/train", "far/forward_class", "far/forward_uncond", "far/sample"]),
}


def faults(case: Case, got: Tensors) -> list[str]:
    tolerance = TOLERANCE | vars(getattr(case.config, "tolerance", Config()))
    gradients = [g.flatten() for g in under(case.expected, "grad/").values()]
    typical = float(torch.cat(gradients).square().mean().sqrt()) if gradients else 0
    found = []
    for name, want in case.expected.items():
        group, _, key = name.partition("/")
        if name not in got or got[name].shape != want.shape:
            found.append(f"{name}: missing, or not of shape {list(want.shape)}")
            continue
        scale, distance = float(want.double().norm()), float((got[name].to(want.device).double() - want).norm())
        if group == "grad":
            scale = max(scale, 1e-2 * typical * math.sqrt(want.numel()))
        elif group == "final" and key in case.weights:
            scale = max(float((want - case.weights[key]).double().norm()), 1e-4 * scale)
        error, allowed = distance / max(scale, 1e-12), tolerance[group] if want.is_floating_point() else 0
        if not error <= allowed:
            found.append(f"{name}: error {error:.1e}, allowed {allowed:.0e}")
    return found


def check(model: str, device: torch.device, compiled: bool, only: str = "") -> dict[str, list[str]]:
    """The faults of each of a model's cases whose name holds `only`."""
    replay, patterns = CASES[model]
    verdicts: dict[str, list[str]] = {}
    for path in (path for pattern in patterns for path in sorted(FOLDER.glob(f"{pattern}.toml")) if only in path.name):
        found = verdicts[f"{path.parent.name}/{path.stem}"] = []
        for stores_scores in (False, True) if "train" in path.stem else (False,):
            Policy.stores_scores, case = stores_scores, Case(path, device, compiled)
            found += faults(case, replay(case))
    return verdicts
