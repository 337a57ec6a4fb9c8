! In the directory to be tested: unformatted I/O by each kind of access.
program records
   implicit none
   integer :: field(50000), back(50000), unit, i, bytes
   logical :: exists

   field = [(i, i=1, size(field))]

   open (newunit=unit, file='sequential', form='unformatted', status='new')
   do i = 1, 4
      write (unit) field*i
   end do
   backspace (unit)
   read (unit) back
   if (any(back /= field*4)) error stop 1
   rewind (unit)
   read (unit) back
   endfile (unit)
   close (unit)
   inquire (file='sequential', size=bytes)
   if (any(back /= field) .or. bytes /= 4*size(field) + 8) error stop 2

   open (newunit=unit, file='direct', form='unformatted', access='direct', recl=4*size(field))
   write (unit, rec=7) field
   write (unit, rec=2) -field
   read (unit, rec=7) back
   close (unit, status='delete')
   inquire (file='direct', exist=exists)
   if (any(back /= field) .or. exists) error stop 3

   ! Left open, for the run-time library to flush at exit.
   open (newunit=unit, file='stream', form='unformatted', access='stream')
   write (unit) field
   read (unit, pos=4*99 + 1) i
   if (i /= 100) error stop 4
   write (unit, pos=1) 'done'
end program records
