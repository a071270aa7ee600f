import pytest
import torch

from flipscope.boolean import cube
from flipscope.geometry import Recogniser, initialise
from flipscope.geometry._population import Population
from flipscope.geometry._swarm import outputs

BITS = torch.from_numpy(cube(4))


@pytest.mark.parametrize("layers", [1, 2, 3])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 2, "eps": 0.0, "attention": "log-length"},
        {"norm": "pre", "attention": "relu", "positions": "learned", "max_bits": 4},
        {"norm": "single", "attention": "linear", "heads": 3, "hidden": 5},
        {"norm": "none", "positions": "none"},
        {"activation": "tanh", "positions": "learned", "max_bits": 4, "position_scale": 0.1},
    ],
)
def test_each_member_equals_the_module_with_its_weights(layers, options):
    model = initialise(Recogniser(width=6, layers=layers, **options)).double()
    population = Population(model, BITS, "xavier-uniform", 2.0)
    random = torch.Generator().manual_seed(0)
    normals = [torch.randn(3, s.size, generator=random).double() for s in population.stages]
    logits = outputs(population.stages, normals, torch.empty(3, 0))[-1]
    for member in range(3):
        for stage, modules in enumerate(population.blocks):
            for module, weight in zip(
                modules, population.weights(stage, normals[stage]), strict=True
            ):
                module.weight.data = weight[member]
        torch.testing.assert_close(logits[member], model(BITS))
    drawn = sum(stage.size for stage in population.stages)
    assert drawn == sum(p.numel() for p in model.parameters() if p.ndim == 2)
