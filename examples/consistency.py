"""An objective with two views: the dustbin's loss, and agreement between the main view and a harder one."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

import upr
from upr import augment, objectives
from upr.composer import Batch


def consistency(task: objectives.Task, weight: float = 1.0) -> objectives.Objective:
    dustbin = objectives.named("dustbin", task)

    def harder(view: augment.View) -> augment.View:
        return dataclasses.replace(view, shift=2, cutout=4, ops=(augment.color_jitter,))

    def loss_fn(outputs: dict[str, objectives.Output], batch: Batch, step: jax.Array) -> tuple[jax.Array, dict]:
        loss, _ = dustbin.loss_fn(outputs, batch, step)
        target = jax.nn.softmax(jax.lax.stop_gradient(outputs["main"].logits))
        disagreement = optax.kl_divergence(jax.nn.log_softmax(outputs["hard"].logits), target)
        ramp = jnp.minimum(1, 4 * step / task.steps)
        return loss + weight * ramp * disagreement, {"disagreement": disagreement}

    return dataclasses.replace(dustbin, loss_fn=loss_fn, views={"hard": harder})


if __name__ == "__main__":
    settings = {
        "prescription.method": f"{__file__}:consistency",
        "prescription.options": {"weight": 0.5},
        "train.steps": 100,
        "compare": False,
    }
    results = upr.train(upr.load_config("quickstart", settings), "runs/consistency")
    print("test error:", results["test_error"])  # runs/consistency/log.jsonl has the disagreement.
