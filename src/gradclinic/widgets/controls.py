"""Makes the widgets that every panel has: a choice of device and seed, and a place for text and pictures."""

import secrets

import ipywidgets as widgets
from IPython.display import HTML, display

from gradclinic.common.templates import render
from gradclinic.devices import CPU, Device, second_device


class Settings:
    def __init__(self, start: Device = CPU) -> None:
        label = {"description_width": "initial"}
        devices = {device.name: device for device in (CPU, second_device(), start)}
        self._device = widgets.Dropdown(options=devices, value=start, description="Device", style=label)
        self._seed = widgets.BoundedIntText(0, min=0, max=999_999, description="Seed", style=label)
        self._device.layout.width, self._seed.layout.width = "170px", "125px"
        self.inputs = [self._device, self._seed]

    @property
    def device(self) -> Device:
        device: Device = self._device.value
        return device

    @property
    def seed(self) -> int:
        return int(self._seed.value)


def show_live(view: widgets.Widget) -> None:
    """Displays a widget below a line that says what to run. The widget hides that line for as long as it works."""
    name = f"gradclinic-{secrets.token_hex(4)}"
    hiding = widgets.HTML(f"<style>.{name} {{ display: none }}</style>", layout={"display": "none"})
    whole = widgets.VBox([hiding, view])
    whole.add_class("gradclinic-live")
    display(HTML(render("widgets/controls", name=name)), whole)


def row(*children: widgets.Widget) -> widgets.HBox:
    return widgets.HBox(children, layout={"flex_flow": "row wrap", "align_items": "center", "grid_gap": "2px 10px"})


def page() -> widgets.HTML:
    return widgets.HTML(layout={"width": "99%"})
