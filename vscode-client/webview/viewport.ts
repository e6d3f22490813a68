// Pans by dragging or scrolling, and zooms with Ctrl and the wheel or by pinching.

import type { Size } from "./layout";

const SCALES = { smallest: 0.1, readable: 0.6, largestFit: 1.15, largest: 3 };
const DRAG_THRESHOLD = 4;

export class Viewport {
  private x = 0;
  private y = 0;
  private scale = 1;
  /** Until the user moves the view, it keeps fitting the picture. */
  private fitting = true;
  private content: Size = { width: 1, height: 1 };

  constructor(
    private readonly canvas: SVGSVGElement,
    private readonly picture: SVGGElement,
  ) {
    canvas.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => this.drag(event));
    new ResizeObserver(() => this.show(this.content)).observe(canvas);
  }

  /** Takes a new picture. `shift` keeps a part of it in place, if the user has moved the view or a fit would be tiny. */
  show(content: Size, shift?: { x: number; y: number }): void {
    this.content = content;
    if (this.fitting && !(shift && this.scaleToFit() < Math.min(SCALES.readable, this.scale))) {
      this.fit();
    } else if (shift) {
      this.pan(shift.x * this.scale, shift.y * this.scale);
    }
  }

  fit(): void {
    const { width, height } = this.canvas.getBoundingClientRect();
    this.scale = this.scaleToFit();
    this.x = (width - this.content.width * this.scale) / 2;
    this.y = (height - this.content.height * this.scale) / 2;
    this.pan(0, 0);
    this.fitting = true;
  }

  /** Around a point of the canvas; by default its middle. */
  zoom(factor: number, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2): void {
    const change = Math.min(SCALES.largest, Math.max(SCALES.smallest, this.scale * factor)) / this.scale;
    this.scale *= change;
    this.pan((x - this.x) * (1 - change), (y - this.y) * (1 - change));
  }

  private scaleToFit(): number {
    const { width, height } = this.canvas.getBoundingClientRect();
    return Math.max(
      Number.EPSILON,
      Math.min(SCALES.largestFit, width / this.content.width, height / this.content.height),
    );
  }

  private pan(right: number, down: number): void {
    this.fitting = false;
    this.x += right;
    this.y += down;
    this.picture.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  private wheel(event: WheelEvent): void {
    event.preventDefault();
    if (event.ctrlKey || event.metaKey) {
      const { left, top } = this.canvas.getBoundingClientRect();
      this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    } else {
      this.pan(-event.deltaX, -event.deltaY);
    }
  }

  private drag(start: PointerEvent): void {
    const dragging = new AbortController();
    const { signal } = dragging;
    let last = start;
    const move = (event: PointerEvent) => {
      const [right, down] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (!event.buttons) {
        dragging.abort();
      } else if (last !== start || Math.hypot(right, down) > DRAG_THRESHOLD) {
        // Capturing only now leaves a plain click to the box under the pointer.
        this.canvas.setPointerCapture(event.pointerId);
        this.pan(right, down);
        last = event;
      }
    };
    this.canvas.addEventListener("pointermove", move, { signal });
    this.canvas.addEventListener("pointerup", () => dragging.abort(), { signal });
  }
}
