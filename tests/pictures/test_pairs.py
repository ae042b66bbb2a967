import torch

from dclfw import Distance, Neighborhood, View
from dclfw.pictures.canvas import panels
from dclfw.pictures.pairs import choose_example, draw_example
from support import grid_patches


def test_the_example_tells_right_from_wrong_pairs():
    patches = grid_patches((1, 5))
    example = choose_example(Neighborhood(5)(patches, patches), torch.tensor([[[0, 1, 1, -1, 1]]]))
    assert example.patch == 2
    assert {name: found.tolist() for name, found in example.positives.items()} == {
        "same label": [1, 2, 4],
        "other label": [0],
        "no label": [3],
    }


def test_positives_are_drawn_where_a_mirrored_view_shows_them():
    sides = [
        grid_patches((1, 4), [box])._replace(view=View(torch.zeros(1, 3, 4, 4), torch.tensor([box])))
        for box in ((0.0, 0, 1, 1), (1.0, 0, 0, 1))
    ]
    pairs, (_, axes) = Distance(0.1)(*sides), panels(2)
    draw_example(*axes, pairs, choose_example(pairs, None))
    assert [panel.collections[0].get_paths()[0].vertices[0, 0] for panel in axes] == [0.25, 0.5]
