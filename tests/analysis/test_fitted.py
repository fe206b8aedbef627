"""`encode --save-model`, and its folder as a `--model`."""

import json
import shutil
from pathlib import Path

import nets
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import CNN, ROOT, close, save_images
from sklearn.linear_model import RidgeCV

import invariscope
from invariscope import InputError
from invariscope.engine import FrozenBackbone
from invariscope.report.runs import Report
from invariscope.stats.ridge import PENALTIES
from invariscope.stimuli import StimulusModule

NAMES = [f"n{unit}" for unit in range(6)]
VIT = CNN.replace(":cnn", ":vit")


def pictures(folder, count, seed):
    rng = np.random.default_rng(seed)
    return save_images(
        folder, {f"{n:02}.png": rng.uniform(0, 150, (16, 20, 3)) + rng.uniform(0, 100, 3) for n in range(count)}
    )


def features_of(folder, layer, kind, **model):
    network = FrozenBackbone(**model, size=16, layers=[layer])
    batches = StimulusModule(folder, network.preprocessing).test_dataloader()
    return torch.cat([network.features(batch.images, layer, kind) for batch in batches]).double().numpy()


def study(run, folder, layer="relu2", kind="raw", **model):
    """A run of 48 images, and a table of units that follow its layer. The last unit is only noise."""
    images, model = pictures(folder / "images", 48, 0), {"model": CNN} | model
    x, rng = features_of(images, layer, kind, **model), np.random.default_rng(1)
    signal = (x - x.mean(0)) @ rng.normal(size=(x.shape[1], 6))
    responses = (
        20 + signal / signal.std(0) * [1, 1, 1, 1, 1, 0] + rng.normal(size=(48, 6)) * [0.05, 0.1, 0.2, 0.3, 0.4, 1]
    )
    results = run(**model, label="net", size=16, stimuli=images, layers=[layer], features=kind)
    return results, x, pd.DataFrame(responses, pd.Index(results.ids, name="id"), NAMES)


def save(results, responses, out, **options):
    return invariscope.encode(results, brain=responses, save_model=True, no_figures=True, out=out, **options)


def ridge_cv(x, y, new, scale):
    penalties = PENALTIES[16:] * scale.var(0).sum()
    return RidgeCV(penalties, alpha_per_target=True).fit(x, y).predict(new).reshape(len(new), -1)


@pytest.mark.parametrize(
    ("layer", "kind", "model"),
    [("relu2", "raw", {"fit": "crop"}), ("B2", "raw", {"model": VIT}), ("pool", "raw", {"weights": "random"})],
)
def test_a_moved_model_predicts_new_images_as_ridge_cv_does(run, tmp_path, layer, kind, model):
    results, x, responses = study(run, tmp_path, layer, kind, **model)
    responses.iloc[::5, 1] = np.nan
    fitted = save(results, responses, tmp_path / "fit")
    for used in (tmp_path / "images", results.path):
        shutil.rmtree(used)
    moved, new = fitted.path.rename(tmp_path / "moved"), pictures(tmp_path / "new", 9, 5)

    found = run(model=moved, stimuli=new, measures="channels", save_features="pooled")
    new_x, predicted = (
        features_of(new, layer, kind, **{"model": CNN} | model),
        found.features("moved", "pooled", "units"),
    )
    for unit, y in enumerate(responses.to_numpy().T):
        seen = np.isfinite(y)
        close(predicted[:, [unit]], ridge_cv(x[seen], y[seen], new_x, x[seen]), 0.002 * y[seen].std())
    assert found.channels["channel"].tolist() == NAMES
    assert set(found.channels["response"]) == {"pooled"}
    close(found.channels["fit_score"], fitted.units["score"], 1e-6)
    assert "model of 6 recorded units" in found.methods

    network = FrozenBackbone(str(moved))
    images = next(iter(StimulusModule(new, network.preprocessing).test_dataloader())).images.requires_grad_()
    outputs = network(images)
    close(outputs["units"].detach(), predicted, 1e-4)
    assert list(outputs) == ["units"]
    assert torch.autograd.grad(outputs["units"].sum(), images)[0].abs().sum() > 0


def test_a_test_set_does_not_train_the_saved_model_and_a_checkpoint_goes_with_it(run, tmp_path):
    network = nets.cnn()
    network.conv2.weight.data *= -1
    torch.save(network.state_dict(), tmp_path / "weights.pt")
    results, x, responses = study(run, tmp_path, weights=tmp_path / "weights.pt")
    pd.DataFrame({"id": results.ids, "set": ["train"] * 36 + ["test"] * 12}).to_csv(tmp_path / "sets.csv", index=False)
    fitted = save(results, responses, tmp_path / "fit", labels=tmp_path / "sets.csv", test="set=test")
    (tmp_path / "weights.pt").unlink()
    found = run(model=fitted.path, stimuli=tmp_path / "images", save_features="pooled")
    close(found.features("fit", "pooled", "units"), ridge_cv(x[:36], responses[:36], x, x), 0.002)


def test_the_page_says_that_it_is_a_model_and_sets_poor_fits_apart(run, tmp_path):
    results, _, responses = study(run, tmp_path)
    fitted = save(results, responses, tmp_path / "fit")
    found = run(model=fitted.path, stimuli=tmp_path / "images", measures="channels", transforms="flip", controls=True)
    assert [model.label for model in found.models] == ["fit", "pixels"]
    page = Report.of_runs([found]).page("")
    assert "its invariances are the model's" in page.warnings[0]
    browser = (
        next(section for section in page.sections if section.title == "One channel at a time").chart_choices[0].chart
    )
    poor = np.flatnonzero(fitted.units["score"] < 0.3).tolist()
    assert 5 in poor
    assert browser.scatter.curves[-1].rows == poor
    assert np.flatnonzero(["held-out score" in doubt for doubt in browser.doubts]).tolist() == poor
    repeated = run(config=found.path / "config.yaml")
    pd.testing.assert_frame_equal(repeated.channels, found.channels)


def test_what_has_changed_or_cannot_be_repeated_is_refused(run, tmp_path, monkeypatch):
    code, weights = tmp_path / "net.py", tmp_path / "weights.pt"
    shutil.copy(CNN.partition(":")[0], code)
    torch.save(nets.cnn().state_dict(), weights)
    results, _, responses = study(run, tmp_path, model=f"{code}:cnn", weights=weights)
    fitted = save(results, responses, tmp_path / "fit")

    def refused(message, saved=results):
        with pytest.raises(InputError, match=message):
            save(saved, responses, tmp_path / "other")
        assert not (tmp_path / "other").exists()

    refused("network was an object in Python", run(model=nets.cnn(), size=16, stimuli=tmp_path / "images"))
    with monkeypatch.context() as patch:
        patch.setattr("invariscope.pipeline.fitted_weights.free_on_host", lambda processes: 20_000)
        refused("Choose fewer with --units")
    save_images(tmp_path / "images", {"03.png": np.zeros((16, 20, 3))})
    refused("images in .* have changed")
    code.write_text(code.read_text().replace("relu2=nn.ReLU(", "relu2=nn.ELU("))
    refused("code or the options of net have changed")
    with pytest.raises(InputError, match="has other code"):
        FrozenBackbone(fitted.path)
    torch.save({name: 2 * value for name, value in nets.cnn().state_dict().items()}, weights)
    refused("weights of net have changed")


def test_options_and_names_that_do_not_suit_a_saved_model_are_refused(run, tmp_path, monkeypatch):
    results, _, responses = study(run, tmp_path)
    folder = save(results, responses, tmp_path / "vit").path
    for options, message in [
        ({"size": 32}, "fitted with --size 16x16"),
        ({"mean": 0.1}, "fitted with --mean"),
        ({"weights": "random"}, "only its own weights"),
        ({"layers": "relu2"}, "no layer or module matches"),
    ]:
        with pytest.raises(InputError, match=message):
            run(model=folder, **options)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"pass --model \./vit"):
        run(model="vit")
    (folder / "model.h5").write_bytes((folder / "model.h5").read_bytes()[:900])
    with pytest.raises(InputError, match="is damaged"):
        run(model="./vit")
    (folder / "model.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="Upgrade"):
        run(model="./vit")


def test_only_the_list_of_sources_and_encode_know_the_fitted_models_files():
    sources = [
        path for room in ("invariscope", "engine", "models", "callbacks") for path in Path(ROOT, room).rglob("*.py")
    ]
    imports = ("fitted_record import", "import fitted_record", "refitting import")
    knowing = {path.name for path in sources if any(words in path.read_text() for words in imports)}
    assert knowing == {"refitting.py", "fitted_network.py", "fitted_weights.py", "sources.py", "responses.py"}
