"""The one kernel behind `workbench lab --app`. Voila would start another for each load of the page."""

import asyncio
from typing import Any

from jupyter_server.services.kernels.kernelmanager import AsyncMappingKernelManager


class OneKernel(AsyncMappingKernelManager):
    """Every page gets the same kernel, and so the same widget. It ends with the server."""

    _starting = asyncio.Lock()

    async def start_kernel(self, **options: Any) -> str:  # type: ignore[override]
        async with self._starting:
            running = self.list_kernel_ids()
            return running[0] if running else await super().start_kernel(**options)

    async def shutdown_kernel(self, *arguments: Any, **options: Any) -> None:  # type: ignore[override]
        """A page asks for this when it is closed or reloaded."""
