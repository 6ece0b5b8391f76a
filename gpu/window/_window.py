"""A window that shows pictures."""

from __future__ import annotations

from threading import get_ident
from typing import TYPE_CHECKING, Any

from .._dtypes import whole_number
from .._errors import ArgumentError, show
from .._lifetime import Record, Resource, creation
from .._pictures import Layout
from ..interop._bridge import Bridge, bridge_pool
from ._canvas import open_canvas
from ._frames import Converter, size_of
from ._input import EVENTS, Input, Listener
from ._placing import window_for

if TYPE_CHECKING:
    from ._outputs import Bitmap, Screen

_FIRST_SIZE = 640, 480
_LARGEST_SIDE = 16384


class Window(Resource):
    """A window on the desktop, or a widget in a notebook, that shows pictures. It needs the `window` extra.

    Data on the GPU goes to a swapchain without leaving the GPU. Where the GPU cannot present, each frame is read back
    to the host. Use a window from the thread that made it.

    Args:
        bridge: The bridge for CUDA tensors and host arrays. Closing it closes the window. Without one, the window
            opens what it needs. A buffer or an image is always shown through its own bridge.
        title: The text in the title bar.
        size: The width and height. By default the window takes the size of the first picture.
        vsync: Whether `show` keeps the display's pace, or 30 frames a second where there is no display.
        backend: One of rendercanvas's, such as "glfw", "anywidget" or "offscreen". By default rendercanvas chooses.
        validate: As for `Bridge`, on the devices that the window opens.

    Raises:
        UnavailableError: The extra is not installed, or there is neither a display nor a notebook.

    Examples:
        with gpu.Window(backend="offscreen") as window:  # leave the backend out to see it
            for frame in np.random.rand(3, 48, 64):
                window.show(frame)
                if not window.open or "Escape" in window.poll().pressed:
                    break
    """

    @creation
    def __init__(
        self,
        bridge: Bridge | None = None,
        *,
        title: str = "vkcuda",
        size: tuple[int, int] | None = None,
        vsync: bool = True,
        backend: str | None = None,
        validate: bool = False,
    ) -> None:
        if not isinstance(bridge, Bridge | None):
            raise ArgumentError(f"a Window takes a gpu.Bridge or nothing, not a {type(bridge).__name__}: see show()")
        if not isinstance(title, str):
            raise ArgumentError(f"title must be a string, not {show(title)}")
        self._sized, first = size is not None, _FIRST_SIZE if size is None else _as_size(size)
        self._record = Record("Window", title, group=bridge._record if bridge else None)
        self._thread, self._listener = get_ident(), Listener()
        self._canvas = canvas = open_canvas(backend, title, first)
        try:
            self._converter = canvas.parts.enter_context(Converter(bridge, validate=validate))
            self._output = _open_output(canvas, bridge, bool(vsync), validate)
            canvas.parts.callback(self._output.close)
            canvas.add_event_handler(self._listener.hear, *EVENTS)
        except BaseException:
            canvas.close()
            raise

    @property
    def open(self) -> bool:
        """False once the user or the program has closed it. Reading this also keeps the window responsive."""
        if self.closed:
            self._canvas.close()
        elif self._pump() and self._canvas.needs_drawing and self._canvas.is_visible:
            self._canvas.needs_drawing = False
            self._output.redraw()
        return not self._canvas.get_closed()

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in the screen's pixels. A picture of this size is shown unscaled."""
        width, height = self._canvas.get_physical_size()
        return width, height

    @property
    def reads_back(self) -> bool:
        """Whether data on the GPU has had to go through the host."""
        return self._output.reads_back

    @property
    def canvas(self) -> Any:
        """The rendercanvas canvas, for its title, cursor and raw events, or to place it among a notebook's widgets."""
        return self._canvas

    def show(self, data: object, *, layout: Layout | None = None, limits: tuple[float, float] | None = None) -> None:
        """Show a picture as large as its proportions allow. `data` may be changed as soon as this returns.

        It waits only while two earlier frames are in flight, or for the pace that `vsync` sets. After the user has
        closed the window, it does nothing.

        Args:
            data: A CUDA tensor, host array, buffer or image that is H×W, H×W×C or C×H×W, with 1, 3 or 4 channels. A
                batch of those is shown as a grid. Alpha is ignored. A tensor is read on its library's current stream.
            layout: The order of the axes, where the shape could be either.
            limits: The values of black and white. They default to 0 and 1 for floats and booleans, and to 0 and the
                largest value for integers of up to 16 bits. No gamma is applied.

        Raises:
            ArgumentError: The shape is ambiguous or no picture's, or wider integers have no `limits`.
            UnavailableError: No Vulkan device can present to this display.
        """
        self._check_open()
        if not self._pump():
            return
        frame = self._converter.convert(data, layout, limits)
        if not self._sized:
            self._sized = True
            self._canvas.set_logical_size(*window_for(size_of(frame)))
            if not self._pump():
                return
        self._canvas.needs_drawing = False
        self._output.show(self._canvas, frame)

    def poll(self) -> Input:
        """The state of the mouse and the keyboard, and what they have done since the last call. Never blocks."""
        self._check_open()
        self._pump()
        frame = self._output.frame
        return self._listener.take(None if frame is None else size_of(frame), self._canvas.get_logical_size())

    def close(self) -> None:
        """Wait for the frames in flight, and take the window away with any bridge that it opened."""
        try:
            self._canvas.close()
        finally:
            super().close()

    def _details(self) -> str:
        dismissed = self._canvas.get_closed() and not self.closed
        return "{}×{}".format(*self.size) + ", reading back" * self.reads_back + ", closed by the user" * dismissed

    def _pump(self) -> bool:
        """Take in the window system's events. False if the user has closed the window."""
        if get_ident() != self._thread and self._output.is_native:
            raise ArgumentError(f"{self._name()} belongs to the thread that made it, which must make all calls to it")
        if not self._canvas.get_closed():
            self._canvas._process_events()
        return not self._canvas.get_closed()


def _open_output(canvas: Any, bridge: Bridge | None, vsync: bool, validate: bool) -> Screen | Bitmap:
    from ._outputs import Bitmap, Screen  # which need rendercanvas

    try:
        return Screen(canvas, bridge_pool(bridge) if bridge else None, vsync=vsync, validate=validate)
    except TypeError:
        return Bitmap(canvas, vsync=vsync)


def _as_size(size: Any) -> tuple[int, int]:
    if not isinstance(size, tuple | list) or len(size) != 2:
        raise ArgumentError(f"size is a width and a height, not {show(size)}")
    return whole_number(size[0], "the width", 1, _LARGEST_SIDE), whole_number(size[1], "the height", 1, _LARGEST_SIDE)
